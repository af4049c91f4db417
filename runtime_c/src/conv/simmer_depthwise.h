/* Computes depthwise convolutions, four channels at a time.
 *
 * The input of one output tile is widened into an input tile, in which each word holds one channel of two
 * rows. */
#ifndef SIMMER_DEPTHWISE_H
#define SIMMER_DEPTHWISE_H

#include "simmer_conv_dispatch.h"
#include "simmer_conv_params.h"

/* This is the type of simmer_expand_depthwise. */
typedef const simmer_aliased_u32 *simmer_expand_function(const simmer_conv_params *window,
                                                         simmer_aliased_u32 *expanded,
                                                         const simmer_aliased_u32 *compact);

/* `window` must have no pad_values, no dilation, an int8 input and at least four channels. */
typedef struct {
    /* Shape and quantization of the layer. */
    simmer_conv_params window;
    /* Weights of all channel blocks. */
    const int32_t *weights;
    /* Expands compact weights, or NULL if they are stored expanded. */
    simmer_expand_function *expand;
    /* Computes four channels of a list of patches. */
    simmer_depthwise_microkernel *microkernel;
    /* Words of `weights` for each block of four filters. */
    int32_t block_words;
    /* Filters for each input channel. */
    int32_t depth_multiplier;
    /* Maximum number of output rows in a tile. */
    int32_t stripe_height;
    /* Maximum number of output columns in a tile. */
    int32_t tile_width;
    /* Output columns in a patch. */
    int32_t patch_width;
    /* Bytes between pairs of rows in the input tile. */
    int32_t row_pair_stride;
    /* Pairs of input rows that one patch reads. */
    int32_t patch_pair_count;
    /* Scratch offset of one pixel of zero points. */
    int32_t pad_pixel_offset;
    /* Scratch offset of the table of input rows. */
    int32_t row_table_offset;
    /* Scratch offset of the array of simmer_patch. */
    int32_t patch_list_offset;
    /* Scratch offset of the expanded weights. */
    int32_t expanded_offset;
} simmer_depthwise_layer;

/* Computes the output rows [first_row, end_row), under the contract in simmer_conv_params.h. It saturates to
 * int8, and simmer_clamp_rows applies any tighter activation range. */
void simmer_depthwise(const simmer_depthwise_layer *layer, uint8_t *arena, int first_row, int end_row);

/* Fills `expanded` with four filters in the microkernel's layout, and returns it. `compact` holds their
 * doubled biases, their multipliers, one word of shifts, one word of zero points, and one word per tap in
 * column-major order. */
simmer_expand_function simmer_expand_depthwise;

/* Interleaves four channels of the rows `upper` and `lower` into one word per channel, optionally doubled. */
SIMMER_ALWAYS_INLINE void simmer_interleave(volatile simmer_aliased_u32 *target, uint32_t upper,
                                            uint32_t lower, int doubles)
{
    const uint32_t front = simmer_pack_low_halves(upper, lower);
    const uint32_t back = simmer_pack_high_halves(upper, lower);
    uint32_t a = simmer_unpack_even_s8(front);
    uint32_t b = simmer_unpack_odd_s8(front);
    uint32_t c = simmer_unpack_even_s8(back);
    uint32_t d = simmer_unpack_odd_s8(back);
    if (doubles) {
        a = simmer_add_s16x2(a, a);
        b = simmer_add_s16x2(b, b);
        c = simmer_add_s16x2(c, c);
        d = simmer_add_s16x2(d, d);
    }
    a = simmer_pack_s16x2(a);
    b = simmer_pack_s16x2(b);
    c = simmer_pack_s16x2(c);
    d = simmer_pack_s16x2(d);
    SIMMER_FORCE_REGISTERS(a, b, c, d);
    target[0] = a;
    target[1] = b;
    target[2] = c;
    target[3] = d;
    SIMMER_SCHEDULING_BARRIER();
}

#endif
