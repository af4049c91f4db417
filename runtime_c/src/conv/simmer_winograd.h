/* Computes 3 x 3 convolutions of stride 1 by Winograd's method, exactly and in integers.
 *
 * A tile of 2 x 2 or 4 x 4 outputs takes 16 or 36 multiplications for each channel and filter, instead of
 * 36 or 144. Inputs and weights are transformed to that many points, which fit int16. The sums may wrap
 * around; only the outputs must fit. Points are multiplied in phases of two rows, which bounds the memory
 * for transformed weights. */
#ifndef SIMMER_WINOGRAD_H
#define SIMMER_WINOGRAD_H

#include "simmer_conv_dispatch.h"
#include "simmer_conv_params.h"

#define SIMMER_MAX_TILE_SIZE 4

/* Transforms the inputs of one tile. `pixels` holds their addresses in row-major order. `points` is the
 * tile's part of a record (see simmer_winograd_loop), with each block of four channels as the pairs (0, 2)
 * and (1, 3). The last block may overlap the previous block. */
typedef void simmer_input_transform(simmer_aliased_u32 *points, const int8_t *const *pixels,
                                    int32_t channels);

/* Transforms four filters for one phase. `taps` is [k_block_count][2][9] words. Each word is one tap of
 * two filters for a pair of channels: both filters for the first channel, then both for the second. */
typedef void simmer_weight_transform(simmer_aliased_u32 *points, const simmer_aliased_u32 *taps,
                                     int32_t k_block_count, int32_t phase);

/* Transforms the sums of four filters to a tile of outputs, with one word per position. It may overwrite
 * `sums`. */
typedef void simmer_output_transform(int8_t *outputs, simmer_aliased_u32 *sums,
                                     const simmer_folded_requant_params *requant);

/* `window` must have pad_values if it has padding, and at least four input and four output channels. */
typedef struct {
    /* Shape and quantization of the layer. */
    simmer_conv_params window;
    /* For each four filters: four simmer_folded_requant_params, then their taps or their points. */
    const int32_t *weights;
    /* Input transform. */
    simmer_input_transform *transform_inputs;
    /* Weight transform, or NULL if `weights` is already transformed. */
    simmer_weight_transform *transform_weights;
    /* Multiplies the points of one phase. */
    simmer_winograd_microkernel *microkernel;
    /* Output transform, including requantization. */
    simmer_output_transform *transform_outputs;
    /* Width and height of an output tile: 2 or 4. */
    int32_t tile_size;
    /* Pairs of input channels. */
    int32_t k_block_count;
    /* Maximum number of tiles that share one weight transform. */
    int32_t batch_size;
    /* Scratch offset of the array of simmer_tile_position. */
    int32_t tile_positions_offset;
    /* Scratch offset of the transformed weights. */
    int32_t weight_points_offset;
} simmer_winograd_layer;

/* Computes the output rows [first_row, end_row), under the contract in simmer_conv_params.h. It saturates to
 * int8, and simmer_clamp_rows applies any tighter activation range. */
void simmer_winograd(const simmer_winograd_layer *layer, uint8_t *arena, int first_row, int end_row);

/* These are the transforms for tiles of 2 x 2 and of 4 x 4 outputs. */
simmer_input_transform simmer_winograd2_inputs;
simmer_input_transform simmer_winograd4_inputs;
simmer_weight_transform simmer_winograd2_weights;
simmer_weight_transform simmer_winograd4_weights;
simmer_output_transform simmer_winograd2_outputs;
simmer_output_transform simmer_winograd4_outputs;

#endif
