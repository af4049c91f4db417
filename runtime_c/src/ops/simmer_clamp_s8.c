#include "simmer_elementwise.h"
#include "simmer_view.h"
#include "simmer_simd.h"

SIMMER_WEAK void simmer_clamp_s8(int8_t *values, int32_t count, int32_t activation_min,
                                 int32_t activation_max)
{
    int32_t done = 0;

#ifdef SIMMER_HAS_SIMD_POOLING
    done = simmer_simd_clamp(values, count, (int8_t)activation_min, (int8_t)activation_max);
#endif
    for (; done < count; done++) {
        values[done] = (int8_t)simmer_clamp(values[done], activation_min, activation_max);
    }
}
