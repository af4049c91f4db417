/* The vector depthwise microkernel in portable C. Compilers vectorize the loops of 16 iterations, unless
 * they unroll them first. */
#ifndef SIMMER_SCALAR_VECTOR_DEPTHWISE_H
#define SIMMER_SCALAR_VECTOR_DEPTHWISE_H

#include "simmer_vector_gemm_params.h"

#ifndef SIMMER_HAS_VECTOR_DEPTHWISE

#include <string.h>

static inline void simmer_vector_depthwise_groups(const simmer_vector_gemm_params *shared_params,
                                                  const int8_t *patches, int8_t *output, uint32_t pixel_count)
{
    /* The compiler knows that no output store aliases this copy. */
    const simmer_vector_gemm_params params = *shared_params;
    for (uint32_t group = 0; group < params.group_count; group++) {
        const int8_t *packed_weights = params.packed_weights + group * params.group_bytes;
        const int8_t *weights = packed_weights + 64;
        const int8_t *scales = weights + 16 * params.k_block_count;
        int32_t bias[16], multiplier[16], shift_factor[16];
        for (uint32_t lane = 0; lane < 16; lane++) {
            memcpy(&bias[lane], packed_weights + lane % 4 * 16 + lane / 4 * 4, 4);
            memcpy(&multiplier[lane], scales + lane % 4 * 32 + lane / 4 * 4, 4);
            memcpy(&shift_factor[lane], scales + lane % 4 * 32 + lane / 4 * 4 + 16, 4);
        }
        for (uint32_t pixel = 0; pixel < pixel_count; pixel++) {
            const int8_t *values = patches + group * params.group_patch_stride + pixel * params.patch_stride;
            int32_t sums[16] = {0};
            for (uint32_t k_block = 0; k_block < params.k_block_count; k_block++, values += 16) {
                const int8_t *taps = weights + 16 * k_block;
#pragma GCC unroll 1
                for (uint32_t lane = 0; lane < 16; lane++) {
                    sums[lane] += (int16_t)(values[lane] * taps[lane]);
                }
            }
            int8_t results[16];
#pragma GCC unroll 1
            for (uint32_t lane = 0; lane < 16; lane++) {
                results[lane] = simmer_vector_requantize(&params, sums[lane], bias[lane], multiplier[lane],
                                                         shift_factor[lane]);
            }
            memcpy(output + 16 * group + pixel * params.output_stride, results, sizeof results);
        }
    }
}

#endif
#endif
