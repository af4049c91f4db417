/* Implements simmer_vector_requantize for NEON. */
#ifndef SIMMER_NEON_REQUANTIZE_H
#define SIMMER_NEON_REQUANTIZE_H

#include "simmer_vector_gemm_params.h"

#ifdef SIMMER_NEON

#include <arm_neon.h>

/* The output parameters of a layer, broadcast to vectors. */
typedef struct {
    int32x4_t nudge;         /* simmer_vector_gemm_params.nudge in every lane. */
    int16x8_t zero_point;    /* Output zero point in every lane. */
    int8x8_t activation_min; /* Lower bound in every lane. */
    int8x8_t activation_max; /* Upper bound in every lane. */
} simmer_neon_output_params;

static inline simmer_neon_output_params
simmer_neon_load_output_params(const simmer_vector_gemm_params *params)
{
    const simmer_neon_output_params output_params = {
        vdupq_n_s32(params->nudge), vdupq_n_s16((int16_t)params->zero_point),
        vdup_n_s8((int8_t)params->activation_min), vdup_n_s8((int8_t)params->activation_max)};
    return output_params;
}

static inline int32x4_t simmer_neon_load_words(const int8_t *bytes)
{
    return vreinterpretq_s32_s8(vld1q_s8(bytes));
}

/* Scales `sums`, which already include the bias. */
static inline int16x4_t simmer_neon_scale(const simmer_neon_output_params *output_params, int32x4_t sums,
                                          int32x4_t multiplier, int32x4_t shift_factor)
{
    const int32x4_t high = vqrdmulhq_s32(sums, multiplier);
    return vqmovn_s32(
        vqrdmulhq_s32(vmlaq_s32(high, vshrq_n_s32(high, 31), output_params->nudge), shift_factor));
}

static inline int8x8_t simmer_neon_clamp(const simmer_neon_output_params *output_params, int16x4_t first,
                                         int16x4_t second)
{
    const int8x8_t values = vqmovn_s16(vqaddq_s16(vcombine_s16(first, second), output_params->zero_point));
    return vmin_s8(vmax_s8(values, output_params->activation_min), output_params->activation_max);
}

#endif
#endif
