#include "simmer_pool.h"

SIMMER_WEAK void simmer_mean(const simmer_requant_params *scaling, int8_t *output, const int32_t *sums,
                             int32_t count, int32_t offset)
{
    const simmer_requant_params mean = *scaling;

    for (int32_t i = 0; i < count; i++) {
        const int32_t value =
            simmer_multiply_by_quantized_multiplier(sums[i] + offset, mean.multiplier, mean.shift);
        output[i] = simmer_saturate_s8(value + mean.zero_point);
    }
}
