/* Selects the convolution microkernels and arithmetic primitives, by the convention in simmer_isa.h. */
#ifndef SIMMER_CONV_DISPATCH_H
#define SIMMER_CONV_DISPATCH_H

#include "simmer_dsp.h"
#include "simmer_thumb2.h"
#include "simmer_thumb1.h"
#include "simmer_simd128.h"
#include "simmer_scalar.h"
#include "simmer_scalar_loops.h"

/* These two accept unaligned addresses. */
SIMMER_ALWAYS_INLINE uint32_t simmer_load_word(const void *address)
{
    return *(const simmer_unaligned_u32 *)address;
}

SIMMER_ALWAYS_INLINE void simmer_store_word(void *address, uint32_t word)
{
    *(simmer_unaligned_u32 *)address = word;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_max_s8x4(uint32_t a, uint32_t b)
{
    return simmer_select_s8x4(a, b, a, b);
}

SIMMER_ALWAYS_INLINE uint32_t simmer_max_pool_s8x4(uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    return simmer_max_s8x4(simmer_max_s8x4(a, b), simmer_max_s8x4(c, d));
}

#endif
