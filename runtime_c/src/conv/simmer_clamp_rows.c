#include "simmer_clamp_rows.h"

#include "simmer_conv_dispatch.h"

SIMMER_WEAK void simmer_clamp_rows(const simmer_conv_params *window, uint8_t *arena, int first_row,
                                   int end_row)
{
    const uint32_t minimums = (uint8_t)window->activation_min * 0x01010101u;
    const uint32_t maximums = (uint8_t)window->activation_max * 0x01010101u;
    for (int32_t y = first_row; y < end_row; y++) {
        int8_t *value = simmer_get_row(arena, &window->output, (uint32_t)y);
        const int8_t *end = value + window->output.row_bytes;
        for (const int8_t *words_end = value + (window->output.row_bytes & ~3u); value != words_end;
             value += 4) {
            const uint32_t bounded_below = simmer_max_s8x4(simmer_load_word(value), minimums);
            simmer_store_word(value, simmer_select_s8x4(bounded_below, maximums, maximums, bounded_below));
        }
        for (; value != end; value++) {
            *value = (int8_t)simmer_clamp(*value, window->activation_min, window->activation_max);
        }
    }
}
