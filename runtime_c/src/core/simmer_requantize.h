/* Scales 32-bit sums to int8 with the double rounding of TensorFlow Lite Micro. */
#ifndef SIMMER_REQUANTIZE_H
#define SIMMER_REQUANTIZE_H

#include <stdint.h>

#include "simmer_abi.h"

/* Returns a * b / 2^31, with ties rounded up. `b` must not be negative. */
static inline int32_t simmer_rounding_doubling_high_mul(int32_t a, int32_t b)
{
#if defined(__thumb__) && !defined(__thumb2__)
    /* Thumb-1 has no long multiplication, and four short ones are faster than the library routine. */
    const int32_t a_high = a >> 16;
    const int32_t b_high = b >> 16;
    const int32_t a_low = a & 0xFFFF;
    const int32_t b_low = b & 0xFFFF;
    const uint32_t low = (uint32_t)(a_low * b_high) + ((uint32_t)a_low * (uint32_t)b_low >> 16) + 0x4000u;
    const int32_t middle = a_high * b_low;
    const uint32_t carry = (low + (uint32_t)(middle & 0x7FFF)) >> 15;
    return (int32_t)(2u * (uint32_t)(a_high * b_high) + (uint32_t)(middle >> 15) + carry);
#else
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
#endif
}

/* Returns value / 2^bits, with ties rounded away from zero. `bits` is 0 to 31. */
static inline int32_t simmer_rounding_shift_right(int32_t value, int32_t bits)
{
    const int32_t mask = (int32_t)((1u << bits) - 1u);
    return (value >> bits) + ((value & mask) > (mask >> 1) + (value < 0));
}

/* Returns value * multiplier / 2^31 * 2^shift. */
static inline int32_t simmer_multiply_by_quantized_multiplier(int32_t value, int32_t multiplier,
                                                              int32_t shift)
{
    if (shift > 0) {
        return simmer_rounding_doubling_high_mul((int32_t)((uint32_t)value << shift), multiplier);
    }
    return simmer_rounding_shift_right(simmer_rounding_doubling_high_mul(value, multiplier), -shift);
}

static inline int32_t simmer_clamp(int32_t value, int32_t low, int32_t high)
{
    return value < low ? low : value > high ? high : value;
}

#endif
