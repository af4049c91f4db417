#include "simmer_winograd_taps.h"

SIMMER_WEAK void simmer_winograd4_weights(simmer_aliased_u32 *points, const simmer_aliased_u32 *taps,
                                          int32_t k_block_count, int32_t phase)
{
    if (phase == 0) {
        simmer_transform_phase(points, taps, k_block_count, 0, 6);
    } else if (phase == 1) {
        simmer_transform_phase(points, taps, k_block_count, 1, 6);
    } else {
        simmer_transform_phase(points, taps, k_block_count, 2, 6);
    }
}
