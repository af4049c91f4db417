#include "simmer_depthwise.h"

SIMMER_WEAK const simmer_aliased_u32 *simmer_expand_depthwise(const simmer_conv_params *window,
                                                              simmer_aliased_u32 *expanded,
                                                              const simmer_aliased_u32 *compact)
{
    const int8_t *bytes = (const int8_t *)(compact + 8);
    for (int32_t i = 0; i < 4; i++) {
        const uint32_t bias = compact[i];
        const uint32_t multiplier = compact[4 + i];
        const uint32_t shift = (uint32_t)bytes[i];
        const uint32_t rounding = (uint32_t)(2 * bytes[4 + i] + 1) << (shift - 1);
        expanded[i] = bias;
        expanded[4 + i] = multiplier;
        expanded[8 + i] = rounding;
        expanded[12 + i] = shift;
    }
    const int32_t kernel_height = window->kernel_height;
    const int32_t is_odd_stride = window->stride_y & 1;
    const simmer_aliased_u32 *column = compact + 10;
    simmer_aliased_u32 *target = expanded + 16;
    for (int32_t x = window->kernel_width; x; x--, column += kernel_height) {
        const simmer_aliased_u32 *last = column + kernel_height - 1;
        for (int32_t first = 0; first <= is_odd_stride; first++) {
            for (const simmer_aliased_u32 *tap = column + first; tap < last; tap += 2, target += 4) {
                simmer_interleave(target, tap[0], tap[1], 1);
            }
        }
        if (kernel_height & 1 & ~is_odd_stride) {
            simmer_interleave(target, 0, *last, 1);
            target += 4;
        }
    }
    return expanded;
}
