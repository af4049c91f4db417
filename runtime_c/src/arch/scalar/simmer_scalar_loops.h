/* The convolution microkernels in portable C. They specify what the assembly for each instruction set
 * computes. */
#ifndef SIMMER_SCALAR_LOOPS_H
#define SIMMER_SCALAR_LOOPS_H

#include "simmer_scalar.h"

#ifndef SIMMER_HAS_DOT_FOUR
/* Adds to `sums` the dot products of 2 * `k_block_count` values with four filters.
 *
 * A K block is eight weights: filters 0 and 1 for the first value, the same for the second value, then
 * filters 2 and 3 likewise. SIMMER_WEIGHTS_INTERLEAVED stores each two bytes as the int16 even + 256 *
 * odd. SIMMER_WEIGHTS_OFFSET_INPUT adds 129 to each value. */
SIMMER_ALWAYS_INLINE void simmer_dot_four(uint32_t sums[4], const simmer_aliased_i16 *values,
                                          const int8_t *weights, int32_t k_block_count, int layout)
{
    uint32_t sum0 = sums[0];
    uint32_t sum1 = sums[1];
    uint32_t sum2 = sums[2];
    uint32_t sum3 = sums[3];
    for (const simmer_aliased_i16 *end = values + 2 * k_block_count; values < end;
         values += 2, weights += 8) {
#pragma GCC unroll 2
        for (int i = 0; i < 2; i++) {
            const int32_t value = values[i] + (layout == SIMMER_WEIGHTS_OFFSET_INPUT ? 129 : 0);
            const int32_t w0 = weights[2 * i];
            const int32_t w2 = weights[2 * i + 4];
            sum0 += (uint32_t)(value * w0);
            sum1 +=
                (uint32_t)(value * (weights[2 * i + 1] + (layout == SIMMER_WEIGHTS_INTERLEAVED && w0 < 0)));
            sum2 += (uint32_t)(value * w2);
            sum3 +=
                (uint32_t)(value * (weights[2 * i + 5] + (layout == SIMMER_WEIGHTS_INTERLEAVED && w2 < 0)));
        }
    }
    sums[0] = sum0;
    sums[1] = sum1;
    sums[2] = sum2;
    sums[3] = sum3;
}
#endif

/* Computes all filters at `count` positions, whose values start `im2col_stride` bytes apart in
 * `im2col_buffer`.
 *
 * `packed_weights` consists of blocks of four filters: `k_block_count` K blocks, then four
 * simmer_folded_requant_params. Bits 8 to 19 of the last one's shift are the block's offset in the output
 * channels, which is 0 for the last block. */
SIMMER_ALWAYS_INLINE void simmer_im2col_loop(const simmer_aliased_i16 *im2col_buffer,
                                             const int8_t *packed_weights, int8_t *output, int32_t count,
                                             int32_t output_stride, int32_t k_block_count,
                                             int32_t im2col_stride, int layout, int is_signed)
{
    for (int32_t position = 0; position < count; position++) {
        const int8_t *block = packed_weights;
        uint32_t channel_offset;
        do {
            const simmer_folded_requant_params *requant =
                (const simmer_folded_requant_params *)(const void *)(block + 8 * k_block_count);
            uint32_t sums[4] = {0, 0, 0, 0};
            simmer_dot_four(sums, im2col_buffer + position * (im2col_stride / 2), block, k_block_count,
                            layout);
            channel_offset = requant[3].shift >> 8 & 0xFFFu;
            for (uint32_t i = 0; i < 4; i++) {
                (output + position * output_stride)[channel_offset + i] =
                    simmer_requantize_folded(2 * sums[i], &requant[i], is_signed);
            }
            block = (const int8_t *)(requant + 4);
        } while (channel_offset);
    }
}

/* Only the assembly uses the first three numbers: it computes `lane_count` positions at once, unrolls
 * `peeled_count` K blocks, and runs the others in a loop of `iteration_count` iterations. */
#define SIMMER_SCALAR_IM2COL(name, lane_count, k_block_count, peeled_count, iteration_count, im2col_stride, \
                             layout, is_signed)                                                             \
    static void name SIMMER_IM2COL_PARAMETERS                                                               \
    {                                                                                                       \
        simmer_im2col_loop(im2col_buffer, packed_weights, output, count, output_stride, k_block_count,      \
                           im2col_stride, layout, is_signed);                                               \
    }

#ifndef SIMMER_IM2COL_SINGLE
#define SIMMER_IM2COL_SINGLE SIMMER_SCALAR_IM2COL
#endif
#ifndef SIMMER_IM2COL_DSP
#define SIMMER_IM2COL_DSP SIMMER_SCALAR_IM2COL
#endif
#ifndef SIMMER_IM2COL_OFFSET_INPUT
#define SIMMER_IM2COL_OFFSET_INPUT SIMMER_SCALAR_IM2COL
#endif

/* Multiplies `count` records by four transformed filters, for one phase of `phase_point_count` among a
 * tile's `point_count` points.
 *
 * A record holds the sums of two tiles, as [2][4][point_count] int32, then their inputs, as
 * [k_block_count][2][point_count] pairs of int16. `records` points at the phase's first point. `weights`
 * is [k_block_count][4][phase_point_count] pairs of int16. */
SIMMER_ALWAYS_INLINE void simmer_winograd_loop(simmer_aliased_u32 *records, const simmer_aliased_u32 *weights,
                                               int32_t count, int32_t k_block_count, int32_t point_count,
                                               int32_t phase_point_count)
{
    for (int32_t record = 0; record < count; record++) {
        simmer_aliased_u32 *sums = records + record * (8 + 2 * k_block_count) * point_count;
        for (int32_t tile = 0; tile < 2; tile++) {
            for (int32_t point = 0; point < phase_point_count; point++) {
                const simmer_aliased_i16 *value =
                    (const simmer_aliased_i16 *)(sums + (8 + tile) * point_count + point);
                const simmer_aliased_i16 *weight = (const simmer_aliased_i16 *)(weights + point);
                uint32_t filter_sums[4] = {0, 0, 0, 0};
                for (int32_t k_block = 0; k_block < k_block_count; k_block++) {
                    const int32_t low = value[4 * point_count * k_block];
                    const int32_t high = value[4 * point_count * k_block + 1];
#pragma GCC unroll 4
                    for (int32_t i = 0; i < 4; i++) {
                        const simmer_aliased_i16 *pair = weight + 2 * phase_point_count * (4 * k_block + i);
                        filter_sums[i] += (uint32_t)(low * pair[0]) + (uint32_t)(high * pair[1]);
                    }
                }
#pragma GCC unroll 4
                for (int32_t i = 0; i < 4; i++) {
                    sums[(4 * tile + i) * point_count + point] = filter_sums[i];
                }
            }
        }
    }
}

#ifndef SIMMER_WINOGRAD
#define SIMMER_WINOGRAD(name, k_block_count, peeled_count, iteration_count, point_count, phase_point_count) \
    static void name(simmer_aliased_u32 *records, const simmer_aliased_u32 *weights, int32_t count)         \
    {                                                                                                       \
        simmer_winograd_loop(records, weights, count, k_block_count, point_count, phase_point_count);       \
    }
#endif

/* The compile-time constants of a depthwise microkernel. */
typedef struct {
    int32_t kernel_height;   /* Rows of one filter. */
    int32_t kernel_width;    /* Columns of one filter. */
    int32_t stride_y;        /* Input rows between consecutive output rows. */
    int32_t stride_x;        /* Input columns between consecutive output columns. */
    int32_t patch_width;     /* Positions in each of the two rows of a patch, from 1 to 3. */
    int32_t row_pair_stride; /* Bytes between pairs of rows in the input tile. */
    int32_t position_stride; /* Bytes between positions in the output. */
    int32_t channel_stride;  /* Bytes between channels in the output. */
    int is_signed;           /* Whether negative sums reach the output unclamped. */
} simmer_depthwise_shape;

/* Computes the sums of one channel in one row of a patch. `even_row` and `odd_row` point at its values
 * under the first two taps of the first kernel column, and `weights` points past its requantization
 * parameters. */
typedef void simmer_row_sum_function(const simmer_aliased_i16 *even_row, const simmer_aliased_i16 *odd_row,
                                     const simmer_aliased_i16 *weights, uint32_t *sums);

SIMMER_ALWAYS_INLINE void simmer_depthwise_sum_row(const simmer_aliased_i16 *even_row,
                                                   const simmer_aliased_i16 *odd_row,
                                                   const simmer_aliased_i16 *weights, uint32_t *sums,
                                                   const simmer_depthwise_shape shape)
{
    const int32_t full_pair_count = shape.kernel_height / 2;
    const int32_t column_words =
        full_pair_count + (shape.stride_y & 1 ? (shape.kernel_height - 1) / 2 : shape.kernel_height & 1);
    uint32_t sum0 = 0;
    uint32_t sum1 = 0;
    uint32_t sum2 = 0;
#pragma GCC unroll 11
    for (int32_t y = 0; y < shape.kernel_height; y++) {
        const simmer_aliased_i16 *value = (y & 1 ? odd_row : even_row) + y / 2 * (shape.row_pair_stride / 2);
        const simmer_aliased_i16 *tap =
            weights + (y < 2 * full_pair_count ? 8 * (y / 2) + (y & 1) : 8 * column_words - 7);
#pragma GCC unroll 11
        for (int32_t x = 0; x < shape.kernel_width; x++) {
            const int32_t weight = tap[8 * column_words * x];
            sum0 += (uint32_t)(weight * value[8 * x]);
            sum1 += shape.patch_width > 1 ? (uint32_t)(weight * value[8 * (x + shape.stride_x)]) : 0;
            sum2 += shape.patch_width > 2 ? (uint32_t)(weight * value[8 * (x + 2 * shape.stride_x)]) : 0;
        }
    }
    sums[0] = sum0;
    sums[1] = sum1;
    sums[2] = sum2;
}

/* Computes four channels of each patch, up to and including the patch whose tile_offset is 0.
 *
 * `input_tile` is [pairs of rows][columns][4 channels] words. `weights` is [words][4 channels]: the fields
 * of a simmer_folded_requant_params, then each kernel column, doubled and as int16. A column starts with all
 * full pairs of its taps. If stride_y is odd, the full pairs from the second tap on follow. Otherwise a zero
 * and any unpaired last tap follow.
 *
 * `assembly` is NULL, or replaces simmer_depthwise_sum_row. */
SIMMER_ALWAYS_INLINE void simmer_depthwise_loop(const simmer_aliased_u32 *input_tile,
                                                const simmer_aliased_u32 *weights, int8_t *output,
                                                const simmer_patch *patch, const simmer_depthwise_shape shape,
                                                simmer_row_sum_function *assembly)
{
    do {
        /* The lower row is stored first, because a patch of one row gives both rows the same address. */
        for (int32_t i = 7; i >= 0; i--) {
            const int32_t channel = i & 3;
            const int32_t is_lower = i >> 2;
            const int32_t y = is_lower * shape.stride_y;
            const simmer_aliased_u32 *filter = weights + channel;
            const simmer_aliased_i16 *column =
                (const simmer_aliased_i16 *)(input_tile + patch->tile_offset / 4 + channel);
            const simmer_aliased_i16 *even_row = column + (y >> 1) * (shape.row_pair_stride / 2) + (y & 1);
            const simmer_aliased_i16 *odd_row = even_row + 1 + (y & 1) * (shape.row_pair_stride / 2 - 2);
            uint32_t sums[3];
            if (assembly) {
                assembly(even_row, odd_row, (const simmer_aliased_i16 *)(filter + 16), sums);
            } else {
                simmer_depthwise_sum_row(even_row, odd_row, (const simmer_aliased_i16 *)(filter + 16), sums,
                                         shape);
            }
            int8_t *row = output + (is_lower ? patch->lower_output : patch->upper_output);
            const simmer_folded_requant_params requant = {(int32_t)filter[0], (int32_t)filter[4],
                                                          (int32_t)filter[8], filter[12]};
#pragma GCC unroll 3
            for (int32_t x = 0; x < shape.patch_width; x++) {
                row[channel * shape.channel_stride + x * shape.position_stride] =
                    simmer_requantize_folded(sums[x], &requant, shape.is_signed);
            }
        }
    } while (patch++->tile_offset);
}

#define SIMMER_SCALAR_DEPTHWISE(assembly, name, ...)                                  \
    static void name SIMMER_DEPTHWISE_PARAMETERS                                      \
    {                                                                                 \
        const simmer_depthwise_shape shape = {__VA_ARGS__};                           \
        simmer_depthwise_loop(input_tile, weights, output, patches, shape, assembly); \
    }

#ifndef SIMMER_DEPTHWISE
#define SIMMER_DEPTHWISE(...) SIMMER_SCALAR_DEPTHWISE(0, __VA_ARGS__)
#endif

#endif
