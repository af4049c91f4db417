/* Adds adjacent lanes, which takes one instruction on AArch64 and two on AArch32. */
#ifndef SIMMER_NEON_PAIRS_H
#define SIMMER_NEON_PAIRS_H

#include "simmer_isa.h"

#ifdef SIMMER_NEON
#define SIMMER_HAS_NEON_PAIRWISE_ADD

#include <arm_neon.h>

static inline int32x4_t simmer_neon_add_pairs(int32x4_t first, int32x4_t second)
{
#ifdef __aarch64__
    return vpaddq_s32(first, second);
#else
    return vcombine_s32(vpadd_s32(vget_low_s32(first), vget_high_s32(first)),
                        vpadd_s32(vget_low_s32(second), vget_high_s32(second)));
#endif
}

#endif
#endif
