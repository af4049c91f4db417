/* Defines the vector GEMM microkernels, for the layout that simmer_vector_gemm_params.h describes. */
#ifndef SIMMER_VECTOR_GEMM_H
#define SIMMER_VECTOR_GEMM_H

#include "simmer_vector_gemm_params.h"
#include "simmer_helium_vector_gemm.h"
#include "simmer_neon_vector_gemm.h"
#include "simmer_avx2_vector_gemm.h"
#include "simmer_scalar_vector_gemm.h"

#ifndef SIMMER_VECTOR_GEMM_GROUP
#define SIMMER_VECTOR_GEMM_GROUP(name, k_block_count)                                                \
    static void name(const simmer_vector_gemm_params *params, const int8_t *patches, int8_t *output, \
                     uint32_t pixel_count, const int8_t *packed_weights)                             \
    {                                                                                                \
        simmer_vector_gemm_group(params, patches, output, pixel_count, packed_weights);              \
    }
#endif

/* Defines a simmer_vector_microkernel for `k_block_count` K blocks, which Helium unrolls, or for any number
 * if that is 0. Groups run in ascending order, so each overwrites the bytes that the previous group's last
 * block wrote past its end. */
#define SIMMER_VECTOR_GEMM(linkage, name, k_block_count)                                              \
    SIMMER_VECTOR_GEMM_GROUP(name##_one_group, k_block_count)                                         \
    linkage void name(const simmer_vector_gemm_params *params, const int8_t *patches, int8_t *output, \
                      uint32_t pixel_count)                                                           \
    {                                                                                                 \
        for (uint32_t group = 0; group < params->group_count; group++) {                              \
            name##_one_group(params, patches + group * params->group_patch_stride,                    \
                             output + group * params->group_output_stride, pixel_count,               \
                             params->packed_weights + group * params->group_bytes);                   \
        }                                                                                             \
    }

#endif
