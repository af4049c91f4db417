/* The vector GEMM microkernel in portable C, which computes one group of simmer_vector_gemm. */
#ifndef SIMMER_SCALAR_VECTOR_GEMM_H
#define SIMMER_SCALAR_VECTOR_GEMM_H

#include "simmer_vector_gemm_params.h"

#ifndef SIMMER_HAS_VECTOR_GEMM_GROUP

#include <string.h>

/* Compilers vectorize this loop, unless they unroll it first. */
static inline int32_t simmer_vector_dot(const int8_t *values, const int8_t *weights)
{
    int32_t sum = 0;
#pragma GCC unroll 1
    for (int i = 0; i < SIMMER_VECTOR_BYTES; i++) {
        sum += values[i] * weights[i];
    }
    return sum;
}

/* Pixels are the outer loop, because the output of a pixel may overlap the patches of earlier pixels. */
static inline void simmer_vector_gemm_group(const simmer_vector_gemm_params *params, const int8_t *patches,
                                            int8_t *output, uint32_t pixel_count,
                                            const int8_t *packed_weights)
{
    for (uint32_t pixel = 0; pixel < pixel_count; pixel++) {
        const int8_t *values = patches + pixel * params->patch_stride;
        const int8_t *weights = packed_weights;
        for (uint32_t block = 0; block < params->filter_block_count;
             block++, weights += params->k_block_count * 64) {
            int32_t header[SIMMER_VECTOR_GEMM_HEADER_WORDS];
            memcpy(header, weights, sizeof header);
            weights += sizeof header;
            for (uint32_t filter = 0; filter < 4; filter++) {
                uint32_t sum = 0;
                for (uint32_t k_block = 0; k_block < params->k_block_count; k_block++) {
                    sum += (uint32_t)simmer_vector_dot(values + 16 * k_block,
                                                       weights + 64 * k_block + 16 * filter);
                }
                output[pixel * params->output_stride + 4 * block + filter] = simmer_vector_requantize(
                    params, (int32_t)sum, header[8 + filter], header[filter], header[4 + filter]);
            }
        }
    }
}

#endif
#endif
