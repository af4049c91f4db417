/* Computes max pools, average pools and means. */
#ifndef SIMMER_POOL_H
#define SIMMER_POOL_H

#include "simmer_elementwise.h"
#include "simmer_view.h"

/* The geometry of a pool along one axis. */
typedef struct {
    int32_t input_size;  /* Length of the input along the axis. */
    int32_t kernel_size; /* Length of the pooling window. */
    int32_t stride;      /* Input elements between consecutive windows. */
    int32_t padding;     /* Elements of padding before the input. */
} simmer_pool_axis;

typedef struct {
    simmer_view input;       /* Location of the input tensor. */
    simmer_view output;      /* Location of the output tensor. */
    simmer_pool_axis y_axis; /* Vertical geometry. */
    simmer_pool_axis x_axis; /* Horizontal geometry. */
    int32_t output_width;    /* Output columns. */
    int32_t channels;        /* Channels of both tensors. */
} simmer_pool_layer;

/* Evenly spaced vectors of int8 values. */
typedef struct {
    const int8_t *first; /* Address of the first vector. */
    int32_t channels;    /* Values in each vector. */
    int32_t count;       /* Number of vectors. */
    int32_t stride;      /* Bytes between vectors. */
} simmer_vectors;

/* Finds the unpadded part of the window of output `position`: sets *first to its start, and returns its
 * length. */
static inline int32_t simmer_get_pool_span(const simmer_pool_axis *axis, int32_t position, int32_t *first)
{
    const int32_t start = position * axis->stride - axis->padding;
    *first = simmer_clamp(start, 0, axis->input_size);
    return simmer_clamp(start + axis->kernel_size, 0, axis->input_size) - *first;
}

/* Computes the output rows [first_row, end_row). `columns` is scratch memory of the size of one input row. */
void simmer_max_pool(const simmer_pool_layer *layer, uint8_t *arena, int8_t *columns, int first_row,
                     int end_row);

/* Computes the output rows [first_row, end_row), excluding padding from each mean. `sums` is scratch
 * memory with one element per channel. */
void simmer_average_pool(const simmer_pool_layer *layer, uint8_t *arena, int32_t *sums, int first_row,
                         int end_row);

/* Adds `vectors`, at least one, to `sums`. If `overwrite` is set, their sum replaces `sums`. */
void simmer_sum(int32_t *sums, const simmer_vectors *vectors, int overwrite);

/* Equals simmer_sum for channels that are `channel_stride` bytes apart. */
void simmer_sum_strided(int32_t *sums, const simmer_vectors *vectors, int overwrite, int32_t channel_stride);

/* Writes `count` means. `offset` is added to each of `sums` to remove the input zero point. */
void simmer_mean(const simmer_requant_params *scaling, int8_t *output, const int32_t *sums, int32_t count,
                 int32_t offset);

#endif
