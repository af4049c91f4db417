/* Selects the elementwise and pooling microkernels, by the convention in simmer_isa.h.
 *
 * Each simmer_simd_* function processes as many leading elements as suit the instruction set, and returns
 * their number. The caller processes the remainder in scalar code. Three macros say which functions are
 * defined:
 *
 *   SIMMER_HAS_SIMD_ADD          add, which saturates to int8 and stops before an estimate that may be
 * inexact SIMMER_HAS_SIMD_POOLING      max, sum and clamp SIMMER_HAS_SIMD_ELEMENTWISE  lookup_table, and mul,
 * which saturates to int8 and needs a negative shift
 */
#ifndef SIMMER_SIMD_H
#define SIMMER_SIMD_H

#include "simmer_helium_simd.h"
#include "simmer_neon_simd.h"
#include "simmer_dsp_simd.h"
#include "simmer_thumb2_simd.h"

/* Helium and NEON have the same names for these intrinsics. */
#ifdef SIMMER_HAS_SIMD_ELEMENTWISE
static inline int32_t simmer_simd_clamp(int8_t *values, int32_t count, int8_t activation_min,
                                        int8_t activation_max)
{
    for (int8_t *const end = values + (count & ~15); values != end; values += 16) {
        vst1q_s8(values, vminq_s8(vmaxq_s8(vld1q_s8(values), vdupq_n_s8(activation_min)),
                                  vdupq_n_s8(activation_max)));
    }
    return count & ~15;
}
#endif

#endif
