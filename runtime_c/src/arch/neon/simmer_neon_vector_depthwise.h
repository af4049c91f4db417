/* The vector depthwise microkernel for NEON. The products of two taps are added in 16 bits. That cannot
 * overflow, because no weight is -128. */
#ifndef SIMMER_NEON_VECTOR_DEPTHWISE_H
#define SIMMER_NEON_VECTOR_DEPTHWISE_H

#include "simmer_neon_requantize.h"

#ifdef SIMMER_NEON
#define SIMMER_HAS_VECTOR_DEPTHWISE

/* Loads sixteen 32-bit values in channel order from four vectors that are `stride` bytes apart. */
static inline int32x4x4_t simmer_neon_load_channels(const int8_t *bytes, uint32_t stride)
{
    const int32x4x2_t even =
        vzipq_s32(simmer_neon_load_words(bytes), simmer_neon_load_words(bytes + 2 * stride));
    const int32x4x2_t odd =
        vzipq_s32(simmer_neon_load_words(bytes + stride), simmer_neon_load_words(bytes + 3 * stride));
    const int32x4x2_t low = vzipq_s32(even.val[0], odd.val[0]);
    const int32x4x2_t high = vzipq_s32(even.val[1], odd.val[1]);
    const int32x4x4_t values = {{low.val[0], low.val[1], high.val[0], high.val[1]}};
    return values;
}

static inline void simmer_vector_depthwise_groups(const simmer_vector_gemm_params *shared_params,
                                                  const int8_t *patches, int8_t *output, uint32_t pixel_count)
{
    /* The compiler knows that no output store aliases this copy. */
    const simmer_vector_gemm_params params = *shared_params;
    const simmer_neon_output_params output_params = simmer_neon_load_output_params(&params);
    for (uint32_t group = 0; group < params.group_count; group++) {
        const int8_t *packed_weights = params.packed_weights + group * params.group_bytes;
        const int8_t *scales = packed_weights + 64 + 16 * params.k_block_count;
        const int32x4x4_t bias = simmer_neon_load_channels(packed_weights, 16);
        const int32x4x4_t multiplier = simmer_neon_load_channels(scales, 32);
        const int32x4x4_t shift_factor = simmer_neon_load_channels(scales + 16, 32);
        for (uint32_t pixel = 0; pixel < pixel_count; pixel++) {
            const int8_t *values = patches + group * params.group_patch_stride + pixel * params.patch_stride;
            const int8_t *weights = packed_weights + 64;
            int16x8_t low = vmull_s8(vld1_s8(values), vld1_s8(weights));
            int16x8_t high = vmull_s8(vld1_s8(values + 8), vld1_s8(weights + 8));
            int32x4_t a = vaddw_s16(bias.val[0], vget_low_s16(low));
            int32x4_t b = vaddw_s16(bias.val[1], vget_high_s16(low));
            int32x4_t c = vaddw_s16(bias.val[2], vget_low_s16(high));
            int32x4_t d = vaddw_s16(bias.val[3], vget_high_s16(high));
            for (weights += 16, values += 16; weights != scales; weights += 32, values += 32) {
                const int8x16_t x0 = vld1q_s8(values);
                const int8x16_t x1 = vld1q_s8(values + 16);
                const int8x16_t w0 = vld1q_s8(weights);
                const int8x16_t w1 = vld1q_s8(weights + 16);
                low = vmlal_s8(vmull_s8(vget_low_s8(x0), vget_low_s8(w0)), vget_low_s8(x1), vget_low_s8(w1));
                high = vmlal_s8(vmull_s8(vget_high_s8(x0), vget_high_s8(w0)), vget_high_s8(x1),
                                vget_high_s8(w1));
                a = vaddw_s16(a, vget_low_s16(low));
                b = vaddw_s16(b, vget_high_s16(low));
                c = vaddw_s16(c, vget_low_s16(high));
                d = vaddw_s16(d, vget_high_s16(high));
            }
            int8_t *results = output + 16 * group + pixel * params.output_stride;
            vst1_s8(results,
                    simmer_neon_clamp(
                        &output_params,
                        simmer_neon_scale(&output_params, a, multiplier.val[0], shift_factor.val[0]),
                        simmer_neon_scale(&output_params, b, multiplier.val[1], shift_factor.val[1])));
            vst1_s8(results + 8,
                    simmer_neon_clamp(
                        &output_params,
                        simmer_neon_scale(&output_params, c, multiplier.val[2], shift_factor.val[2]),
                        simmer_neon_scale(&output_params, d, multiplier.val[3], shift_factor.val[3])));
        }
    }
}

#endif
#endif
