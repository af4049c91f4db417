#include "simmer_im2col.h"

SIMMER_WEAK void simmer_widen_bytes(const simmer_im2col_layer *layer, simmer_aliased_i16 *column,
                                    const int8_t *source, int32_t source_stride, int32_t count)
{
    const int32_t stride = layer->column_stride;
    const int32_t input_xor_mask = layer->window.input_xor_mask;
    const int8_t *end = source + layer->window.group_input_channels;
    for (const uint32_t xor_masks = input_xor_mask ? SIMMER_SIGN_BITS : 0; end - source >= 4;
         source += 4, column += 4) {
        for (int32_t remaining = count, cursor = 0, target = 0; remaining;
             remaining--, cursor += source_stride, target += stride) {
            const uint32_t word = simmer_load_word(source + cursor) ^ xor_masks;
            simmer_store_word(column + target, simmer_pack_s16x2(simmer_unpack_even_s8(word)));
            simmer_store_word(column + target + 2, simmer_pack_s16x2(simmer_unpack_odd_s8(word)));
        }
    }
    /* Grayscale images take this path, so it handles two pixels per iteration. */
    for (; source != end; source++, column++) {
        const int8_t *cursor = source;
        simmer_aliased_i16 *target = column;
        for (int32_t remaining = count; remaining > 2;
             remaining -= 2, cursor += 2 * source_stride, target += 2 * stride) {
            const int32_t a = cursor[0];
            const int32_t b = cursor[source_stride];
            SIMMER_FORCE_REGISTERS(a, b);
            const int32_t first = a ^ input_xor_mask;
            const int32_t second = b ^ input_xor_mask;
            SIMMER_FORCE_REGISTERS(first, second);
            target[0] = (int16_t)first;
            target[stride] = (int16_t)second;
            SIMMER_SCHEDULING_BARRIER();
        }
        target[0] = (int16_t)(cursor[0] ^ input_xor_mask);
        if (!(count & 1)) {
            target[stride] = (int16_t)(cursor[source_stride] ^ input_xor_mask);
        }
    }
}
