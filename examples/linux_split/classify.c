/* Split mode on Linux: ONNX Runtime runs the pre-model, and oven_head.h the projection and the head.
 *
 *     classify premodel.onnx IMAGE.ppm
 *
 * The image is a binary PPM or PGM file of any size. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <onnxruntime_c_api.h>

#include "oven.h" /* for the size of the input; none of its code is linked */
#include "oven_head.h"
#include "simmer_camera.h"

static const OrtApi *ort;

static void require(int condition, const char *message)
{
    if (!condition) {
        fprintf(stderr, "classify: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

static void check_status(OrtStatus *status)
{
    require(!status, status ? ort->GetErrorMessage(status) : "");
}

/* Reads the next number of a PPM header, and the one whitespace character after it. */
static unsigned read_number(FILE *file)
{
    unsigned number = 0;
    char comment;

    while (fscanf(file, " %5u", &number) == 0 && fscanf(file, "%c%*[^\n]", &comment) == 1 && comment == '#') {
    }
    fgetc(file);
    return number;
}

/* Crops and resizes line by line, as it would a V4L2 buffer. */
static void read_image(const char *path, uint8_t *pixels)
{
    static uint8_t line[3 * SIMMER_FRAME_MOST_SIDE];
    static uint32_t sums[SIMMER_CAMERA_SUMS(OVEN_INPUT_WIDTH, OVEN_INPUT_CHANNELS)];
    const simmer_picture input = {OVEN_INPUT_WIDTH, OVEN_INPUT_HEIGHT, OVEN_INPUT_CHANNELS, 0, 0, 0, NULL};
    FILE *const file = fopen(path, "rb");
    simmer_camera camera;

    require(file != NULL, "cannot open the image");
    const int format_digit = fgetc(file) == 'P' ? fgetc(file) : 0;
    const unsigned width = read_number(file), height = read_number(file);
    const simmer_frame frame =
        simmer_frame_of(format_digit == '5' ? SIMMER_GREY8 : SIMMER_RGB888, width, height);

    require((format_digit == '5' || format_digit == '6') && read_number(file) == 255,
            "the image is not an 8-bit PPM or PGM file");
    require(simmer_camera_begin(&camera, frame, input, pixels, sums, sizeof sums / sizeof *sums) == SIMMER_OK,
            "the image is empty or too large");
    while (!simmer_camera_done(&camera)) {
        require(fread(line, frame.stride, 1, file) == 1, "the image is truncated");
        simmer_camera_line(&camera, line);
    }
    fclose(file);
}

/* The pre-model takes raw pixels as floats. Its features are quantized here, as the head takes them. */
static void run_premodel(const char *path, const uint8_t *pixels, int8_t *features)
{
    static float input[OVEN_INPUT_BYTES];
    const int64_t shape[] = {1, OVEN_INPUT_HEIGHT, OVEN_INPUT_WIDTH, OVEN_INPUT_CHANNELS};
    OrtEnv *environment;
    OrtSession *session;
    OrtAllocator *allocator;
    OrtMemoryInfo *memory;
    OrtValue *input_value, *output_value = NULL;
    OrtTensorTypeAndShapeInfo *output_shape;
    char *input_name, *output_name;
    size_t count;
    void *output;

    for (size_t i = 0; i < OVEN_INPUT_BYTES; i++) {
        input[i] = pixels[i];
    }
    check_status(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "classify", &environment));
    check_status(ort->CreateSession(environment, path, NULL, &session));
    check_status(ort->GetAllocatorWithDefaultOptions(&allocator));
    check_status(ort->SessionGetInputName(session, 0, allocator, &input_name));
    check_status(ort->SessionGetOutputName(session, 0, allocator, &output_name));
    check_status(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    check_status(ort->CreateTensorWithDataAsOrtValue(memory, input, sizeof input, shape, 4,
                                                     ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input_value));
    check_status(ort->Run(session, NULL, (const char *const *)&input_name,
                          (const OrtValue *const *)&input_value, 1, (const char *const *)&output_name, 1,
                          &output_value));
    check_status(ort->GetTensorTypeAndShape(output_value, &output_shape));
    check_status(ort->GetTensorShapeElementCount(output_shape, &count));
    require(count == OVEN_HEAD_INPUT_BYTES, "this is not the pre-model that oven_head.h belongs to");
    check_status(ort->GetTensorMutableData(output_value, &output));
    for (size_t i = 0; i < count; i++) {
        const float quantized =
            roundf(((float *)output)[i] / OVEN_HEAD_INPUT_SCALE) + OVEN_HEAD_INPUT_ZERO_POINT;
        features[i] = (int8_t)fminf(fmaxf(quantized, -128), 127);
    }
    check_status(ort->AllocatorFree(allocator, input_name));
    check_status(ort->AllocatorFree(allocator, output_name));
    ort->ReleaseTensorTypeAndShapeInfo(output_shape);
    ort->ReleaseValue(output_value);
    ort->ReleaseValue(input_value);
    ort->ReleaseMemoryInfo(memory);
    ort->ReleaseSession(session);
    ort->ReleaseEnv(environment);
}

int main(int argc, char **argv)
{
    static uint8_t pixels[OVEN_INPUT_BYTES], arena[OVEN_HEAD_ARENA_BYTES] __attribute__((aligned(16)));
    static int8_t features[OVEN_HEAD_INPUT_BYTES];
    size_t top_class = 0;

    require(argc == 3, "pass premodel.onnx and an image");
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    require(ort != NULL, "the ONNX Runtime library is older than its header");
    read_image(argv[2], pixels);
    run_premodel(argv[1], pixels, features);
    require(oven_head_run(features, arena, sizeof arena) == SIMMER_OK, "the head failed");

    const int8_t *const scores = oven_head_output(arena, 0);
    printf("scores");
    for (size_t i = 0; i < OVEN_HEAD_OUTPUT_BYTES; i++) {
        printf(" %d", scores[i]);
        top_class = scores[i] > scores[top_class] ? i : top_class;
    }
    printf("\nclass %zu\n", top_class);
    return EXIT_SUCCESS;
}
