/* Resizes a frame by exact area averaging, one line at a time. This file has the state and the scalar
 * loops.
 *
 * Along an axis, a source pixel is `pixel` units long and an output cell is `cell` units long, in lowest
 * terms. The weight of a pixel in a cell is the length of their overlap. */
#ifndef SIMMER_RESIZE_H
#define SIMMER_RESIZE_H

#include "simmer_pixels.h"

typedef struct {
    uint32_t pixel; /* Length of a source pixel, in units. */
    uint32_t cell;  /* Length of an output cell, in units. */
} simmer_resize_axis;

typedef struct {
    simmer_resize_axis x_axis; /* Horizontal ratio. */
    simmer_resize_axis y_axis; /* Vertical ratio. */
    uint32_t left;             /* First source column. */
    uint32_t column_count;     /* Output columns. */
    uint32_t area;             /* Sum of the weights in one cell. */
    uint32_t *sums;            /* Accumulators of the current output row. */
} simmer_resizer;

/* The destination of a completed output row. */
typedef struct {
    uint8_t *start;          /* Address of the row's first value. */
    uint32_t column_stride;  /* Bytes between columns. */
    uint32_t channel_stride; /* Bytes between channels. */
    uint32_t is_int8;        /* 1 to store each value minus 128, otherwise 0. */
} simmer_row_destination;

/* Up to this area, the upper word of a product with UINT32_MAX / area + 1 is the exact quotient: the error
 * is less than area, the dividend is less than 384 * area, and their product is less than 2^32. */
#define SIMMER_MAX_RECIPROCAL_AREA 3072

SIMMER_SPECIALIZED int simmer_has_reciprocal(const simmer_resizer *resizer)
{
    return resizer->area <= SIMMER_MAX_RECIPROCAL_AREA;
}

/* Returns the term to add to a sum before the division by a small area. Half the area rounds the mean, and
 * 128 times the area converts its lowest byte from uint8 to int8. */
SIMMER_SPECIALIZED uint32_t simmer_get_rounding_bias(const simmer_resizer *resizer,
                                                     const simmer_row_destination *destination)
{
    return resizer->area / 2 + destination->is_int8 * 128 * resizer->area;
}

/* Returns whether both halves of a line can be accumulated together, one in each half of a word. That
 * requires the middle of the line to be a boundary of both pixels and cells, and a cell's sum to fit 16
 * bits. */
SIMMER_SPECIALIZED int simmer_can_pair_pixels(const simmer_resizer *resizer)
{
    return resizer->column_count / resizer->x_axis.pixel % 2 == 0 && resizer->area <= 257;
}

/* Accumulates prefix sums: the sum of a column covers all cells up to and including its own, modulo 2^32,
 * so nothing is cleared or carried at a cell boundary. */
SIMMER_SPECIALIZED void simmer_sum_line(const simmer_resizer *resizer, const uint8_t *line, uint32_t weight,
                                        simmer_format format, uint32_t plane_count, int is_paired)
{
    const int32_t pixel = (int32_t)(resizer->x_axis.pixel * weight);
    const int32_t cell = (int32_t)(resizer->x_axis.cell * weight);
    const uint32_t column_count = resizer->column_count >> is_paired;
    const uint32_t pixel_bytes = simmer_pixel_bytes(format);
    const uint32_t distance = column_count / resizer->x_axis.pixel * resizer->x_axis.cell * pixel_bytes;
    const uint8_t *next = line + resizer->left * pixel_bytes;
    uint32_t *sum = resizer->sums;
    uint32_t *const end = sum + column_count * plane_count;
    simmer_color total = {0, 0, 0};
    simmer_color last = {0, 0, 0};
    int32_t overhang = 0; /* Units by which the pixels read so far extend past the cell. */

    do {
        for (overhang -= cell; overhang < 0; overhang += pixel) {
            last = is_paired ? simmer_convert_pixel_pair(line, next, distance, format, plane_count)
                             : simmer_convert_pixel(line, next, format, plane_count);
            next += pixel_bytes;
            total.red += last.red;
            total.green += last.green;
            total.blue += last.blue;
        }
        sum[0] += total.red * (uint32_t)pixel - last.red * (uint32_t)overhang;
        if (plane_count == 3) {
            sum[1] += total.green * (uint32_t)pixel - last.green * (uint32_t)overhang;
            sum[2] += total.blue * (uint32_t)pixel - last.blue * (uint32_t)overhang;
        }
        sum += plane_count;
    } while (sum != end);
}

/* Adds `line`, multiplied by `weight`, to the sums. */
SIMMER_SPECIALIZED void simmer_accumulate_line(const simmer_resizer *resizer, const uint8_t *line,
                                               uint32_t weight, simmer_format format, uint32_t plane_count)
{
    if (simmer_can_pair_pixels(resizer)) {
        simmer_sum_line(resizer, line, weight, format, plane_count, 1);
    } else {
        simmer_sum_line(resizer, line, weight, format, plane_count, 0);
    }
}

SIMMER_SPECIALIZED void simmer_write_plane_means(const simmer_resizer *resizer,
                                                 const simmer_row_destination *destination, uint32_t plane,
                                                 uint32_t plane_count, int is_paired, int by_reciprocal)
{
    const uint32_t area = resizer->area;
    const uint32_t reciprocal = UINT32_MAX / area + 1;
    const uint32_t bias = simmer_get_rounding_bias(resizer, destination);
    const uint32_t column_count = resizer->column_count >> is_paired;
    const uint32_t stride = destination->column_stride;
    const uint32_t distance = column_count * stride;
    uint8_t *const start = destination->start + plane * destination->channel_stride;
    uint32_t *sum = resizer->sums + plane;
    uint32_t *const end = sum + column_count * plane_count;
    uint32_t before = 0;
    uint32_t index = 0;

    do {
        const uint32_t total = *sum;
        const uint32_t cell_sum = total - before;
        const uint32_t first = is_paired ? cell_sum & 0xFFFF : cell_sum;

        *sum = 0;
        start[index] = (uint8_t)(by_reciprocal ? (uint64_t)(first + bias) * reciprocal >> 32
                                               : (first + area / 2) / area + destination->is_int8 * 128);
        if (is_paired) {
            (start + distance)[index] = (uint8_t)((uint64_t)((cell_sum >> 16) + bias) * reciprocal >> 32);
        }
        index += stride;
        before = total;
        sum += plane_count;
    } while (sum != end);
}

/* Writes the rounded means, and clears the sums. */
static inline void simmer_write_means(const simmer_resizer *resizer,
                                      const simmer_row_destination *destination, uint32_t plane_count)
{
    for (uint32_t plane = 0; plane < plane_count; plane++) {
        if (simmer_can_pair_pixels(resizer)) {
            simmer_write_plane_means(resizer, destination, plane, plane_count, 1, 1);
        } else if (simmer_has_reciprocal(resizer)) {
            simmer_write_plane_means(resizer, destination, plane, plane_count, 0, 1);
        } else {
            simmer_write_plane_means(resizer, destination, plane, plane_count, 0, 0);
        }
    }
}

#endif
