/* Computes convolutions and linear layers by im2col and GEMM.
 *
 * The inputs of a run of positions are widened to int16 into the im2col buffer, as columns of
 * kernel_height * group_input_channels values. The receptive field of a position is then contiguous, and
 * adjacent positions share columns. */
#ifndef SIMMER_IM2COL_H
#define SIMMER_IM2COL_H

#include "simmer_conv_dispatch.h"
#include "simmer_conv_params.h"

typedef struct simmer_im2col_layer simmer_im2col_layer;

/* Widens group_input_channels channels of `count` pixels, which are `source_stride` bytes apart, into
 * im2col columns. */
typedef void simmer_widen_function(const simmer_im2col_layer *layer, simmer_aliased_i16 *column,
                                   const int8_t *source, int32_t source_stride, int32_t count);

/* This is the type of simmer_store_staged_output. */
typedef void simmer_store_function(const simmer_im2col_layer *layer, int8_t *output,
                                   const int8_t *staging_buffer, int32_t count);

/* `window` must have pad_values if it has padding, in the input's data type. */
struct simmer_im2col_layer {
    simmer_conv_params window;              /* Shape and quantization of the layer. */
    const int8_t *packed_weights;           /* Weights in the layout of simmer_im2col_loop. */
    simmer_widen_function *widen;           /* Copies input pixels into the im2col buffer. */
    simmer_im2col_microkernel *microkernel; /* Multiplies the im2col buffer by one group's filters. */
    simmer_store_function *store_staged;    /* Copies the staging buffer to the output, or NULL. */
    int32_t group_bytes;                    /* Bytes of packed_weights for each group. */
    int32_t group_output_channels;          /* Filters in each group. */
    int32_t max_run_length;                 /* Maximum number of positions in the im2col buffer. */
    int32_t spans_rows;                     /* Whether a run may continue in the next output row. */
    int32_t shares_columns;                 /* Whether adjacent positions share im2col columns. */
    int32_t reuses_padding_columns;         /* Whether all runs have the same columns of padding. */
    int32_t column_size;                    /* Values between adjacent im2col columns. */
    int32_t column_stride;                  /* Values between the columns that one call of `widen` writes. */
    int32_t im2col_offset;                  /* Byte offset of the im2col buffer in the scratch memory. */
    int32_t staging_stride;                 /* Bytes per position in the staging buffer, at offset 0. */
};

/* Computes the output rows [first_row, end_row), under the contract in simmer_conv_params.h. It saturates to
 * int8, and simmer_clamp_rows applies any tighter activation range. */
void simmer_im2col(const simmer_im2col_layer *layer, uint8_t *arena, int first_row, int end_row);

/* Copies one group's outputs at `count` positions from `staging_buffer` to `output`, applying any fused
 * pool. */
simmer_store_function simmer_store_staged_output;

/* Stores each block of four channels in the order 0, 2, 1, 3. The input must be int8, and
 * group_input_channels a multiple of 4. */
simmer_widen_function simmer_widen_words;
/* Accepts any input. Full blocks are ordered as by simmer_widen_words, and the remaining channels keep
 * their order. */
simmer_widen_function simmer_widen_bytes;
/* Accepts exactly three channels, and stores them in the order 0, 2, 1. */
simmer_widen_function simmer_widen_rgb;

#endif
