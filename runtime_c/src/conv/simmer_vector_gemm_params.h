/* The parameters and the packed weights of the microkernels for cores with 16-byte vectors.
 *
 * All of them requantize without a shift instruction: add the bias, take the rounding doubling high
 * product with the multiplier, subtract `nudge` if the result is negative, take the same product with the
 * shift factor (a power of two), add the zero point and clamp. That equals the double rounding of
 * TensorFlow Lite. */
#ifndef SIMMER_VECTOR_GEMM_PARAMS_H
#define SIMMER_VECTOR_GEMM_PARAMS_H

#include "simmer_isa.h"
#include "simmer_requantize.h"

#define SIMMER_VECTOR_BYTES 16

/* simmer_helium_fields.h asserts the offsets at which assembly loads these fields. */
typedef struct {
    const int8_t *packed_weights; /* All groups, consecutively. No weight is -128. */
    uint32_t group_count;         /* Number of groups. */
    uint32_t group_bytes;         /* Bytes of packed_weights for each group. */
    uint32_t k_block_count;       /* 16-byte vectors in a patch. */
    uint32_t filter_block_count;  /* Blocks of four filters in a group. */
    uint32_t patch_stride;        /* Bytes between the patches of adjacent pixels. */
    uint32_t output_stride;       /* Bytes between the outputs of adjacent pixels. */
    uint32_t group_patch_stride;  /* Bytes between the patches of adjacent groups. */
    uint32_t group_output_stride; /* Bytes between the outputs of adjacent groups. */
    int32_t zero_point;           /* Zero point of the output. */
    int32_t nudge;                /* 1, or 0 if the clamp hides the rounding of negative values. */
    int32_t activation_min;       /* Lower bound of the quantized output. */
    int32_t activation_max;       /* Upper bound of the quantized output. */
} simmer_vector_gemm_params;

/* Writes the outputs of `pixel_count` patches, at least one, in full blocks of filters. */
typedef void simmer_vector_microkernel(const simmer_vector_gemm_params *params, const int8_t *patches,
                                       int8_t *output, uint32_t pixel_count);

/* The vector GEMM microkernel. A filter block is 4 multipliers, 4 shift factors and 4 biases, then one
 * vector from each of its filters for each K block. Each filter block writes 4 bytes per pixel. On Helium,
 * k_block_count must be at least 2. */
simmer_vector_microkernel simmer_vector_gemm;
#define SIMMER_VECTOR_GEMM_HEADER_WORDS 12

/* The vector depthwise microkernel. A group is 16 channels, a K block is one tap of all of them, and
 * k_block_count is odd. A packed group is 16 biases, the weights, then four times 4 multipliers and 4
 * shift factors. Its 32-bit values are in the order in which Helium widens them: channels 0, 4, 8, 12,
 * then 1, 5, 9, 13, and so on. The microkernel may load one vector past the end of a patch. */
simmer_vector_microkernel simmer_vector_depthwise;

static inline int8_t simmer_vector_requantize(const simmer_vector_gemm_params *params, int32_t sum,
                                              int32_t bias, int32_t multiplier, int32_t shift_factor)
{
    const int32_t high =
        simmer_rounding_doubling_high_mul((int32_t)((uint32_t)sum + (uint32_t)bias), multiplier);
    const int32_t scaled =
        simmer_rounding_doubling_high_mul(high - (params->nudge & (high < 0)), shift_factor);
    const int32_t zero_point = params->zero_point;
    return (int8_t)(simmer_clamp(scaled, params->activation_min - zero_point,
                                 params->activation_max - zero_point) +
                    zero_point);
}

#endif
