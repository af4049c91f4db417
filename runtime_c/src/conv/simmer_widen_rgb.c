#include "simmer_im2col.h"

SIMMER_WEAK void simmer_widen_rgb(const simmer_im2col_layer *layer, simmer_aliased_i16 *column,
                                  const int8_t *source, int32_t source_stride, int32_t count)
{
    const int32_t stride = layer->column_stride;
    const uint32_t xor_masks = layer->window.input_xor_mask ? SIMMER_SIGN_BITS : 0;
    /* A word load reads one byte past its pixel, so the loop leaves the last pixel out. pad_values has
     * that extra byte. */
    for (const simmer_aliased_i16 *end = column + ((count - 1) & ~1) * stride; column != end;
         column += 2 * stride) {
        const uint32_t a = simmer_load_word(source) ^ xor_masks;
        const uint32_t b = simmer_load_word(source + source_stride) ^ xor_masks;
        const uint32_t odd_a = simmer_pack_s16x2(simmer_unpack_odd_s8(a));
        const uint32_t even_a = simmer_pack_s16x2(simmer_unpack_even_s8(a));
        const uint32_t odd_b = simmer_pack_s16x2(simmer_unpack_odd_s8(b));
        const uint32_t even_b = simmer_pack_s16x2(simmer_unpack_even_s8(b));
        simmer_aliased_i16 *next = column + stride;
        source += 2 * source_stride;
        SIMMER_FORCE_REGISTERS(even_a, odd_a, even_b, odd_b, next, source);
        simmer_store_word(column, even_a);
        column[2] = (int16_t)odd_a;
        simmer_store_word(next, even_b);
        next[2] = (int16_t)odd_b;
        SIMMER_SCHEDULING_BARRIER();
    }
    for (const int32_t input_xor_mask = (int32_t)xor_masks >> 24;;
         count = 1, source += source_stride, column += stride) {
        const int32_t red = source[0];
        const int32_t green = source[1];
        const int32_t blue = source[2];
        SIMMER_FORCE_REGISTERS(red, green, blue);
        column[0] = (int16_t)(red ^ input_xor_mask);
        column[1] = (int16_t)(blue ^ input_xor_mask);
        column[2] = (int16_t)(green ^ input_xor_mask);
        if (count & 1) {
            return;
        }
    }
}
