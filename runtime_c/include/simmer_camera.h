/* Converts, crops and resizes camera frames into a tensor, producing exactly the pixels that Simmer trains
 * on.
 *
 * NAME_camera.h wraps these functions for one model. All of them are inline, so they use no flash unless
 * they are called, and a constant format links only that format's code. */
#ifndef SIMMER_CAMERA_H
#define SIMMER_CAMERA_H

#include <string.h>

#include "simmer_resize.h"
#include "simmer_status.h"
#include "simmer_helium_resize.h"

/* The number of uint32_t words of working memory for a tensor of `width` columns and `channels` channels. */
#define SIMMER_CAMERA_SUMS(width, channels) ((((width) + 7) / 8 * 8 + 1) * (channels))

/* The maximum cell area whose sum fits 32 bits. Every region up to 4096 x 4096 pixels is within it. */
#define SIMMER_CAMERA_MAX_AREA (1ul << 24)

/* The tensor to which a frame is converted. */
typedef struct {
    uint32_t width;          /* Columns of the tensor. */
    uint32_t height;         /* Rows of the tensor. */
    uint32_t channels;       /* 1 or 3. */
    uint8_t is_int8;         /* Whether to store each value minus 128. */
    uint8_t channels_first;  /* Whether the layout is CHW rather than HWC. */
    uint8_t stretches;       /* Whether to stretch the whole region rather than crop its center. */
    const uint8_t *encoding; /* NULL, or a 256-byte lookup table for each channel. */
} simmer_picture;

typedef void simmer_line_accumulator(const simmer_resizer *resizer, const uint8_t *line, uint32_t weight);

/* The state of one frame conversion. Its fields are private. */
typedef struct {
    simmer_resizer resizer;                   /* Geometry and accumulators of the resize. */
    simmer_picture image;                     /* Description of the tensor. */
    simmer_row_destination destination;       /* Location of the next tensor row. */
    simmer_line_accumulator *accumulate_line; /* Accumulator for the frame's pixel format. */
    uint32_t plane_count;                     /* Channels that are accumulated: 1 or 3. */
    uint32_t lines_to_skip;                   /* Lines that remain above the crop. */
    uint32_t lines_left;                      /* Lines that remain in the frame. */
    uint32_t rows_left;                       /* Tensor rows that remain to be stored. */
    uint32_t remaining_units;                 /* Vertical units that the current row still lacks. */
} simmer_camera;

#ifdef SIMMER_HAS_HELIUM_RESIZE
#define SIMMER_RESIZE_LOOP(loop, resizer, ...)                                   \
    (simmer_can_use_helium(resizer) ? simmer_helium_##loop(resizer, __VA_ARGS__) \
                                    : simmer_##loop(resizer, __VA_ARGS__))
#else
#define SIMMER_RESIZE_LOOP(loop, resizer, ...) simmer_##loop(resizer, __VA_ARGS__)
#endif

/* clang-format off */
#define SIMMER_FOR_EACH_FORMAT(APPLY) \
    APPLY(RGB565_LE) \
    APPLY(RGB565_BE) \
    APPLY(RGB888) \
    APPLY(GREY8) \
    APPLY(YUYV) \
    APPLY(UYVY) \
    APPLY(YUYV_LIMITED) \
    APPLY(UYVY_LIMITED)
/* clang-format on */

#define SIMMER_DEFINE_ACCUMULATOR(format, channels)                                                  \
    static inline void simmer_accumulate_##format##_##channels(const simmer_resizer *resizer,        \
                                                               const uint8_t *line, uint32_t weight) \
    {                                                                                                \
        SIMMER_RESIZE_LOOP(accumulate_line, resizer, line, weight, SIMMER_##format,                  \
                           simmer_get_plane_count(SIMMER_##format, channels));                       \
    }
#define SIMMER_DEFINE_ACCUMULATORS(format) \
    SIMMER_DEFINE_ACCUMULATOR(format, 1)   \
    SIMMER_DEFINE_ACCUMULATOR(format, 3)
#define SIMMER_SELECT_ACCUMULATOR(format) \
    case SIMMER_##format:                 \
        return channels == 1 ? simmer_accumulate_##format##_1 : simmer_accumulate_##format##_3;

SIMMER_FOR_EACH_FORMAT(SIMMER_DEFINE_ACCUMULATORS)

SIMMER_SPECIALIZED simmer_line_accumulator *simmer_get_line_accumulator(simmer_format format,
                                                                        uint32_t channels)
{
    switch (format) {
        SIMMER_FOR_EACH_FORMAT(SIMMER_SELECT_ACCUMULATOR)
    default:
        return NULL;
    }
}

static inline simmer_resize_axis simmer_make_resize_axis(uint32_t pixels, uint32_t cells)
{
    uint32_t divisor = pixels;
    uint32_t rest = cells;
    simmer_resize_axis axis;

    while (rest) {
        const uint32_t remainder = divisor % rest;
        divisor = rest;
        rest = remainder;
    }
    axis.pixel = cells / divisor;
    axis.cell = pixels / divisor;
    return axis;
}

/* Returns whether `length` pixels from `start` are a nonempty range within `size`, and `size` is within
 * the limit. */
static inline int simmer_is_valid_span(uint32_t start, uint32_t length, uint32_t size)
{
    return size <= SIMMER_FRAME_MOST_SIDE && start < size && length > 0 && length <= size - start;
}

static inline simmer_status simmer_camera_prepare(simmer_camera *camera, simmer_frame frame, uint8_t *tensor,
                                                  uint32_t *sums, size_t word_count)
{
    const simmer_picture *const image = &camera->image;
    simmer_resizer *const resizer = &camera->resizer;
    simmer_rectangle region = frame.region;

    if (!camera->accumulate_line || (image->channels != 1 && image->channels != 3) ||
        !simmer_is_valid_span(0, image->width, SIMMER_FRAME_MOST_SIDE) ||
        !simmer_is_valid_span(0, image->height, SIMMER_FRAME_MOST_SIDE) ||
        !simmer_is_valid_span(region.left, region.width, frame.width) ||
        !simmer_is_valid_span(region.top, region.height, frame.height) ||
        frame.stride < frame.width * simmer_pixel_bytes(frame.format) ||
        (simmer_is_yuv(frame.format) && frame.width % 2)) {
        return SIMMER_ERROR_ARGUMENT;
    }
    if (word_count < SIMMER_CAMERA_SUMS(image->width, image->channels)) {
        return SIMMER_ERROR_SIZE;
    }
    if (!image->stretches) {
        region = simmer_center_crop(region, image->width, image->height);
    }
    resizer->x_axis = simmer_make_resize_axis(region.width, image->width);
    resizer->y_axis = simmer_make_resize_axis(region.height, image->height);
    if (resizer->x_axis.cell * resizer->y_axis.cell == 1) {
        resizer->y_axis.pixel *= 2; /* The fast loops cannot divide by 1, whose reciprocal needs 33 bits. */
        resizer->y_axis.cell *= 2;
    }
    resizer->area = resizer->x_axis.cell * resizer->y_axis.cell;
    if (resizer->area > SIMMER_CAMERA_MAX_AREA) {
        return SIMMER_ERROR_ARGUMENT;
    }
    resizer->left = region.left;
    resizer->column_count = image->width;
    resizer->sums = sums;
    memset(sums, 0, SIMMER_CAMERA_SUMS(image->width, image->channels) * sizeof *sums);
    camera->destination.start = tensor;
    camera->destination.column_stride = image->channels_first ? 1 : image->channels;
    camera->destination.channel_stride = image->channels_first ? image->width * image->height : 1;
    camera->destination.is_int8 = image->is_int8 && !image->encoding;
    camera->plane_count = simmer_get_plane_count(frame.format, image->channels);
    camera->lines_to_skip = region.top;
    camera->lines_left = frame.height;
    camera->rows_left = image->height;
    camera->remaining_units = resizer->y_axis.cell;
    return SIMMER_OK;
}

/* Starts a frame, discarding any frame in progress. `tensor` and `sums`, which has `word_count` words, are
 * in use until the frame is done. Returns SIMMER_ERROR_ARGUMENT for an invalid format, size, stride or
 * region. */
SIMMER_SPECIALIZED simmer_status simmer_camera_begin(simmer_camera *camera, simmer_frame frame,
                                                     simmer_picture image, void *tensor, uint32_t *sums,
                                                     size_t word_count)
{
    if (!camera) {
        return SIMMER_ERROR_NULL;
    }
    camera->lines_left = 0;
    camera->rows_left = UINT32_MAX;
    camera->image = image;
    camera->accumulate_line = simmer_get_line_accumulator(frame.format, image.channels);
    return tensor && sums ? simmer_camera_prepare(camera, frame, (uint8_t *)tensor, sums, word_count)
                          : SIMMER_ERROR_NULL;
}

/* Stores the accumulated row, replicating gray to three channels and applying the lookup tables. */
static inline void simmer_camera_store_row(simmer_camera *camera)
{
    const simmer_picture image = camera->image;
    const simmer_row_destination destination = camera->destination;
    const uint32_t row_bytes = image.width * destination.column_stride;

    SIMMER_RESIZE_LOOP(write_means, &camera->resizer, &camera->destination, camera->plane_count);
    for (uint32_t channel = camera->plane_count; channel < image.channels; channel++) {
        for (uint32_t index = 0; index < row_bytes; index += destination.column_stride) {
            destination.start[channel * destination.channel_stride + index] = destination.start[index];
        }
    }
    for (uint32_t channel = 0; image.encoding && channel < image.channels; channel++) {
        uint8_t *const plane = destination.start + channel * destination.channel_stride;

        for (uint32_t index = 0; index < row_bytes; index += destination.column_stride) {
            plane[index] = image.encoding[256 * channel + plane[index]];
        }
    }
    camera->destination.start += row_bytes;
    camera->rows_left--;
    camera->remaining_units = camera->resizer.y_axis.cell;
}

/* Consumes the frame's next line, in top-down order, at full width and with any alignment. `line` may be
 * reused on return. Returns SIMMER_ERROR_ARGUMENT after the last line or after a failed begin. */
static inline simmer_status simmer_camera_line(simmer_camera *camera, const void *line)
{
    if (!camera || !line) {
        return SIMMER_ERROR_NULL;
    }
    if (!camera->lines_left) {
        return SIMMER_ERROR_ARGUMENT;
    }
    camera->lines_left--;
    if (camera->lines_to_skip) {
        camera->lines_to_skip--;
        return SIMMER_OK;
    }
    for (uint32_t units = camera->resizer.y_axis.pixel; units && camera->rows_left;) {
        const uint32_t weight = units < camera->remaining_units ? units : camera->remaining_units;

        camera->accumulate_line(&camera->resizer, (const uint8_t *)line, weight);
        units -= weight;
        camera->remaining_units -= weight;
        if (!camera->remaining_units) {
            simmer_camera_store_row(camera);
        }
    }
    return SIMMER_OK;
}

/* Returns whether the tensor of the current frame is complete. Lines below the crop may be omitted. */
static inline int simmer_camera_done(const simmer_camera *camera)
{
    return camera && camera->accumulate_line && !camera->rows_left;
}

/* Consumes all lines of the frame just begun from `pixels`. Returns SIMMER_ERROR_SIZE if `size` bytes are
 * too few. */
static inline simmer_status simmer_camera_lines(simmer_camera *camera, simmer_frame frame, const void *pixels,
                                                size_t size)
{
    const uint32_t line_bytes = frame.width * simmer_pixel_bytes(frame.format);
    simmer_status status = camera && pixels ? SIMMER_OK : SIMMER_ERROR_NULL;

    if (status == SIMMER_OK && size < (uint64_t)frame.stride * (frame.height - 1) + line_bytes) {
        return SIMMER_ERROR_SIZE;
    }
    for (size_t y = 0; y < frame.height && status == SIMMER_OK; y++) {
        status = simmer_camera_line(camera, (const uint8_t *)pixels + y * frame.stride);
    }
    return status;
}

#endif
