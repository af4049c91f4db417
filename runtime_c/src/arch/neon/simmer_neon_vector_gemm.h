/* The vector GEMM microkernel for NEON, which computes one group of simmer_vector_gemm, two pixels and four
 * filters at a time. Cortex-A7 and A53 have no dot-product instruction, so two products are added in 16
 * bits. That cannot overflow, because no weight is -128. */
#ifndef SIMMER_NEON_VECTOR_GEMM_H
#define SIMMER_NEON_VECTOR_GEMM_H

#include "simmer_neon_requantize.h"
#include "simmer_neon_pairs.h"

#ifdef SIMMER_NEON
#define SIMMER_HAS_VECTOR_GEMM_GROUP

#include <string.h>

static inline int32x4_t simmer_neon_dot(int32x4_t sums, int8x16_t values, int8x16_t weights)
{
    const int16x8_t products = vmull_s8(vget_low_s8(values), vget_low_s8(weights));
#ifdef __aarch64__
    return vpadalq_s16(sums, vmlal_high_s8(products, values, weights));
#else
    return vpadalq_s16(sums, vmlal_s8(products, vget_high_s8(values), vget_high_s8(weights)));
#endif
}

/* Reduces the partial sums `a` to `d` of four filters, and returns their scaled results. */
static inline int16x4_t simmer_neon_reduce_block(const simmer_neon_output_params *output_params,
                                                 const int8_t *header, int32x4_t a, int32x4_t b, int32x4_t c,
                                                 int32x4_t d)
{
    const int32x4_t sums = simmer_neon_add_pairs(simmer_neon_add_pairs(a, b), simmer_neon_add_pairs(c, d));
    return simmer_neon_scale(output_params, vaddq_s32(sums, simmer_neon_load_words(header + 32)),
                             simmer_neon_load_words(header), simmer_neon_load_words(header + 16));
}

/* Computes all filters for `pixel_count` pixels, which must be the constant 1 or 2. */
static inline __attribute__((always_inline)) void
simmer_neon_compute_tile(const simmer_vector_gemm_params *params, const int8_t *patch, int8_t *output,
                         int pixel_count, const int8_t *packed_weights)
{
    const simmer_neon_output_params output_params = simmer_neon_load_output_params(params);
    const int8_t *const patch_end = patch + 16 * params->k_block_count;
    const int8_t *const end = packed_weights + params->group_bytes;
    const uint32_t patch_stride = params->patch_stride;
    const uint32_t output_stride = params->output_stride;
    for (; packed_weights != end; output += 4) {
        const int8_t *const header = packed_weights;
        const int8_t *values = patch;
        int32x4_t a0 = vdupq_n_s32(0);
        int32x4_t a1 = a0;
        int32x4_t a2 = a0;
        int32x4_t a3 = a0;
        int32x4_t b0 = a0;
        int32x4_t b1 = a0;
        int32x4_t b2 = a0;
        int32x4_t b3 = a0;
        packed_weights += 4 * SIMMER_VECTOR_GEMM_HEADER_WORDS;
        do {
            const int8x16_t a = vld1q_s8(values);
            const int8x16_t b = pixel_count == 2 ? vld1q_s8(values + patch_stride) : a;
            const int8x16_t w0 = vld1q_s8(packed_weights);
            const int8x16_t w1 = vld1q_s8(packed_weights + 16);
            a0 = simmer_neon_dot(a0, a, w0);
            b0 = simmer_neon_dot(b0, b, w0);
            a1 = simmer_neon_dot(a1, a, w1);
            b1 = simmer_neon_dot(b1, b, w1);
            const int8x16_t w2 = vld1q_s8(packed_weights + 32);
            const int8x16_t w3 = vld1q_s8(packed_weights + 48);
            a2 = simmer_neon_dot(a2, a, w2);
            b2 = simmer_neon_dot(b2, b, w2);
            a3 = simmer_neon_dot(a3, a, w3);
            b3 = simmer_neon_dot(b3, b, w3);
            packed_weights += 64;
            values += 16;
        } while (values != patch_end);
        const int16x4_t first = simmer_neon_reduce_block(&output_params, header, a0, a1, a2, a3);
        const int16x4_t second =
            pixel_count == 2 ? simmer_neon_reduce_block(&output_params, header, b0, b1, b2, b3) : first;
        const int32x2_t words = vreinterpret_s32_s8(simmer_neon_clamp(&output_params, first, second));
        const int32_t results[2] = {vget_lane_s32(words, 0), vget_lane_s32(words, 1)};
        memcpy(output, &results[0], 4);
        if (pixel_count == 2) {
            memcpy(output + output_stride, &results[1], 4);
        }
    }
}

static inline void simmer_vector_gemm_group(const simmer_vector_gemm_params *params, const int8_t *patches,
                                            int8_t *output, uint32_t pixel_count,
                                            const int8_t *packed_weights)
{
    uint32_t pixel = 0;
    for (; pixel + 2 <= pixel_count; pixel += 2) {
        simmer_neon_compute_tile(params, patches + pixel * params->patch_stride,
                                 output + pixel * params->output_stride, 2, packed_weights);
    }
    if (pixel < pixel_count) {
        simmer_neon_compute_tile(params, patches + pixel * params->patch_stride,
                                 output + pixel * params->output_stride, 1, packed_weights);
    }
}

#endif
#endif
