#include "simmer_im2col.h"

SIMMER_WEAK void simmer_widen_words(const simmer_im2col_layer *layer, simmer_aliased_i16 *column,
                                    const int8_t *source, int32_t source_stride, int32_t count)
{
    int32_t group_input_channels = layer->window.group_input_channels;
    if (source_stride == group_input_channels && layer->column_stride == group_input_channels) {
        group_input_channels *= count;
        count = 1;
    }
    for (;;) {
        /* Rows are aligned to 4 bytes, and so are groups whose channel count is a multiple of 4. */
        const volatile simmer_aliased_u32 *cursor = (const simmer_aliased_u32 *)(const void *)source;
        volatile simmer_aliased_u32 *target = (simmer_aliased_u32 *)(void *)column;
        for (const simmer_aliased_u32 *end =
                 (const simmer_aliased_u32 *)(const void *)(source + (group_input_channels & ~15));
             cursor != end; cursor += 4, target += 8) {
            uint32_t a = cursor[0];
            uint32_t b = cursor[1];
            uint32_t c = cursor[2];
            uint32_t d = cursor[3];
            SIMMER_FORCE_REGISTERS(a, b, c, d);
            uint32_t odd_a = simmer_pack_s16x2(simmer_unpack_odd_s8(a));
            uint32_t odd_b = simmer_pack_s16x2(simmer_unpack_odd_s8(b));
            uint32_t odd_c = simmer_pack_s16x2(simmer_unpack_odd_s8(c));
            uint32_t odd_d = simmer_pack_s16x2(simmer_unpack_odd_s8(d));
            a = simmer_pack_s16x2(simmer_unpack_even_s8(a));
            b = simmer_pack_s16x2(simmer_unpack_even_s8(b));
            c = simmer_pack_s16x2(simmer_unpack_even_s8(c));
            d = simmer_pack_s16x2(simmer_unpack_even_s8(d));
            SIMMER_FORCE_REGISTERS(a, b, c, d, odd_a, odd_b, odd_c, odd_d);
            target[0] = a;
            target[1] = odd_a;
            target[2] = b;
            target[3] = odd_b;
            target[4] = c;
            target[5] = odd_c;
            target[6] = d;
            target[7] = odd_d;
            SIMMER_SCHEDULING_BARRIER();
        }
        for (int32_t remaining = group_input_channels & 12; remaining; remaining -= 4, target += 2) {
            const uint32_t word = *cursor++;
            target[0] = simmer_pack_s16x2(simmer_unpack_even_s8(word));
            target[1] = simmer_pack_s16x2(simmer_unpack_odd_s8(word));
        }
        if (!--count) {
            return;
        }
        source += source_stride;
        column += layer->column_stride;
    }
}
