/* The byte offsets at which the Helium microkernels load the fields of simmer_vector_gemm_params. */
#ifndef SIMMER_HELIUM_FIELDS_H
#define SIMMER_HELIUM_FIELDS_H

#include "simmer_assembly.h"
#include "simmer_vector_gemm_params.h"

#ifdef SIMMER_HELIUM

/* clang-format off */

/* LDRD loads two adjacent fields, so the second of each pair is listed too. */
#define SIMMER_HELIUM_FOR_EACH_FIELD(APPLY)                                                         \
    APPLY(packed_weights, 0)                                                                        \
    APPLY(group_count, 4)                                                                           \
    APPLY(k_block_count, 12)                                                                        \
    APPLY(filter_block_count, 16)                                                                   \
    APPLY(patch_stride, 20)                                                                         \
    APPLY(output_stride, 24)                                                                        \
    APPLY(group_patch_stride, 28)                                                                   \
    APPLY(zero_point, 36)                                                                           \
    APPLY(nudge, 40)                                                                                \
    APPLY(activation_min, 44)                                                                       \
    APPLY(activation_max, 48)

#define SIMMER_HELIUM_ASSERT_FIELD(field, offset) SIMMER_ASSERT_OFFSET(simmer_vector_gemm_params, field, offset);
SIMMER_HELIUM_FOR_EACH_FIELD(SIMMER_HELIUM_ASSERT_FIELD)

/* Sets the assembler symbol .Lfield_NAME for each field. */
#define SIMMER_HELIUM_SET_FIELDS SIMMER_HELIUM_FOR_EACH_FIELD(SIMMER_HELIUM_SET_FIELD)
#define SIMMER_HELIUM_SET_FIELD(field, offset) SIMMER_ASM_SET(".Lfield_" #field, offset)

/* clang-format on */

#endif
#endif
