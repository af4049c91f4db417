/* Converts each frame in the file "cases" into the file "tensors". support/camera.py defines the format.
 * Every buffer is allocated at its exact size, so that AddressSanitizer sees any out-of-bounds access. */
#include <stdio.h>
#include <stdlib.h>

#include "simmer_camera.h"

enum {
    FORMAT,
    WIDTH,
    HEIGHT,
    STRIDE,
    LEFT,
    TOP,
    REGION_WIDTH,
    REGION_HEIGHT,
    COLUMNS,
    ROWS,
    CHANNELS,
    IS_INT8,
    CHANNELS_FIRST,
    STRETCHES,
    BY_LINE,
    MISALIGNMENT,
    BYTES,
    FIELD_COUNT
};

__attribute__((noinline)) simmer_status convert_frame(const uint32_t *fields, const uint8_t *pixels,
                                                      uint8_t *tensor, uint32_t *sums, size_t sum_count)
{
    const simmer_frame frame = {(simmer_format)fields[FORMAT],
                                fields[WIDTH],
                                fields[HEIGHT],
                                fields[STRIDE],
                                {fields[LEFT], fields[TOP], fields[REGION_WIDTH], fields[REGION_HEIGHT]}};
    const simmer_picture image = {fields[COLUMNS],
                                  fields[ROWS],
                                  fields[CHANNELS],
                                  (uint8_t)fields[IS_INT8],
                                  (uint8_t)fields[CHANNELS_FIRST],
                                  (uint8_t)fields[STRETCHES],
                                  NULL};
    const size_t line_bytes = frame.width * simmer_pixel_bytes(frame.format);
    simmer_camera camera;
    simmer_status status = simmer_camera_begin(&camera, frame, image, tensor, sums, sum_count);

    if (status == SIMMER_OK && !fields[BY_LINE]) {
        status = simmer_camera_lines(&camera, frame, pixels, fields[BYTES]);
    }
    for (size_t y = 0; status == SIMMER_OK && !simmer_camera_done(&camera); y++) {
        void *const line = memcpy(malloc(line_bytes), pixels + y * frame.stride, line_bytes);
        status = simmer_camera_line(&camera, line);
        free(line);
    }
    return status;
}

int main(void)
{
    FILE *cases = fopen("cases", "rb"), *tensors = fopen("tensors", "wb");
    uint32_t fields[FIELD_COUNT];

    while (fread(fields, sizeof fields, 1, cases)) {
        const size_t size = fields[COLUMNS] * fields[ROWS] * fields[CHANNELS];
        const size_t sum_count = SIMMER_CAMERA_SUMS(fields[COLUMNS], fields[CHANNELS]);
        uint8_t *memory = malloc(fields[MISALIGNMENT] + fields[BYTES]), *tensor = calloc(size, 1);
        uint32_t *sums = malloc(sum_count * sizeof *sums);

        if (fread(memory + fields[MISALIGNMENT], 1, fields[BYTES], cases) != fields[BYTES]) {
            exit(EXIT_FAILURE);
        }
        fputc(-convert_frame(fields, memory + fields[MISALIGNMENT], tensor, sums, sum_count), tensors);
        fwrite(tensor, 1, size, tensors);
        free(memory);
        free(tensor);
        free(sums);
    }
    return fclose(tensors);
}
