/* Arithmetic primitives in portable C, for processors that have no instruction for them. */
#ifndef SIMMER_SCALAR_H
#define SIMMER_SCALAR_H

#include "simmer_microkernel.h"

#ifndef SIMMER_HAS_BARRIERS
/* These hints do not change results. They keep loads and stores consecutive on cores where that halves
 * their cost. Such accesses are also volatile, because consecutive LDR and STR are faster than LDRD and
 * STRD. */

/* The compiler moves no instruction across this barrier. */
#define SIMMER_SCHEDULING_BARRIER() (void)0
/* This barrier also requires its arguments to be in registers. */
#define SIMMER_FORCE_REGISTERS(...) (void)0

/* Hides the origin of `value`, so that the compiler does not reassociate a sum into a longer one. */
SIMMER_ALWAYS_INLINE uint32_t simmer_value_barrier(uint32_t value)
{
    return value;
}
#endif

#ifndef SIMMER_HAS_S16X2
/* An s16x2 is two small signed numbers that are added at once. Here it is the integer low + high * 2^16. */

/* These two zero-extend bytes 0 and 2, or bytes 1 and 3, of `word` to its halfwords. */
SIMMER_ALWAYS_INLINE uint32_t simmer_unpack_even_u8(uint32_t word)
{
    return word & 0x00FF00FFu;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_unpack_odd_u8(uint32_t word)
{
    return word >> 8 & 0x00FF00FFu;
}

/* These two sign-extend the same bytes to an s16x2. */
SIMMER_ALWAYS_INLINE uint32_t simmer_unpack_even_s8(uint32_t word)
{
    return simmer_unpack_even_u8(word ^ SIMMER_SIGN_BITS) - 0x00800080u;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_unpack_odd_s8(uint32_t word)
{
    return simmer_unpack_odd_u8(word ^ SIMMER_SIGN_BITS) - 0x00800080u;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_quadruple_s16x2(uint32_t pair)
{
    return 4 * pair;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_add_s16x2(uint32_t a, uint32_t b)
{
    return a + b;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_subtract_s16x2(uint32_t a, uint32_t b)
{
    return a - b;
}

/* Converts an s16x2 to two int16 in one word. */
SIMMER_ALWAYS_INLINE uint32_t simmer_pack_s16x2(uint32_t pair)
{
    return (pair + 0x8000u) ^ 0x8000u;
}

/* These two pack the low halfwords, or the high halfwords, of `a` and `b` into one word. */
SIMMER_ALWAYS_INLINE uint32_t simmer_pack_low_halves(uint32_t a, uint32_t b)
{
    return (a & 0xFFFFu) | b << 16;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_pack_high_halves(uint32_t a, uint32_t b)
{
    return a >> 16 | (b & 0xFFFF0000u);
}

/* Selects each of four bytes from `if_true` where a >= b as int8, and from `if_false` elsewhere. */
SIMMER_ALWAYS_INLINE uint32_t simmer_select_s8x4(uint32_t a, uint32_t b, uint32_t if_true, uint32_t if_false)
{
    const uint32_t signs = SIMMER_SIGN_BITS;
    const uint32_t low_bits_not_less = (a | signs) - (b & ~signs);
    const uint32_t not_less = ((~a & b) | (~(a ^ b) & low_bits_not_less)) & signs;
    const uint32_t mask = (not_less << 1) - (not_less >> 7);
    return if_false ^ ((if_true ^ if_false) & mask);
}

/* Returns a * b / 2^32 + addend, with ties rounded up. `b` must not be negative. */
SIMMER_ALWAYS_INLINE int32_t simmer_multiply_high(int32_t a, int32_t b, int32_t addend)
{
#if defined(__thumb__) && !defined(__thumb2__)
    /* Thumb-1 has no long multiplication, and four short ones are faster than the library routine. */
    const uint32_t a_low = (uint16_t)a;
    const uint32_t b_low = (uint16_t)b;
    const int32_t middle = (a >> 16) * (int32_t)b_low + (int32_t)(a_low * b_low >> 16);
    const uint32_t carried = a_low * (uint32_t)(b >> 16) + (uint16_t)middle + 0x8000u;
    return (a >> 16) * (b >> 16) + (middle >> 16) + (int32_t)(carried >> 16) + addend;
#else
    const int64_t product = (int64_t)a * b;
    return (int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31) + addend;
#endif
}
#endif

#ifndef SIMMER_HAS_SATURATE
SIMMER_ALWAYS_INLINE int32_t simmer_shift_and_saturate(int32_t value, uint32_t shift)
{
    value >>= shift & 0xFFu;
    return (int8_t)value == value ? value : (value >> 31) ^ 127;
}
#endif

/* Equals simmer_multiply_by_quantized_multiplier, followed by adding the zero point and saturating to
 * int8. TensorFlow Lite rounds negative ties away from zero, which adding the sign bit reproduces. That
 * step is skipped if `is_signed` is 0, because negative sums are then clamped. */
SIMMER_ALWAYS_INLINE int8_t simmer_requantize_folded(uint32_t doubled_sum,
                                                     const simmer_folded_requant_params *requant,
                                                     int is_signed)
{
    const int32_t doubled = (int32_t)(doubled_sum + (uint32_t)requant->doubled_bias);
    const int32_t rounding = requant->rounding + (is_signed ? doubled >> 31 : 0);
    return (int8_t)simmer_shift_and_saturate(simmer_multiply_high(doubled, requant->multiplier, rounding),
                                             requant->shift);
}

#endif
