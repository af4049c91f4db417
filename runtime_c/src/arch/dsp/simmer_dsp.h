/* The arithmetic of the convolution microkernels for the DSP extension (Cortex-M4, M7 and M33), whose SMLAD
 * accumulates two int16 products in one cycle. simmer_thumb2_loops.h has the loops, their register maps and
 * their stack slots. */
#ifndef SIMMER_DSP_H
#define SIMMER_DSP_H

#include "simmer_thumb2_loops.h"

#ifdef SIMMER_DSP
#define SIMMER_HAS_CONV_ASSEMBLY

/* simmer_scalar.h documents these operations. Here an s16x2 is two int16 in one word. */
#define SIMMER_HAS_S16X2

#define SIMMER_DSP_UNARY(name, instruction)           \
    SIMMER_ALWAYS_INLINE uint32_t name(uint32_t a)    \
    {                                                 \
        uint32_t result;                              \
        __asm__(instruction : "=r"(result) : "r"(a)); \
        return result;                                \
    }

#define SIMMER_DSP_BINARY(name, instruction)                   \
    SIMMER_ALWAYS_INLINE uint32_t name(uint32_t a, uint32_t b) \
    {                                                          \
        uint32_t result;                                       \
        __asm__(instruction : "=r"(result) : "r"(a), "r"(b));  \
        return result;                                         \
    }

SIMMER_DSP_UNARY(simmer_unpack_even_s8, "sxtb16 %0, %1")
SIMMER_DSP_UNARY(simmer_unpack_odd_s8, "sxtb16 %0, %1, ror #8")
SIMMER_DSP_UNARY(simmer_unpack_even_u8, "uxtb16 %0, %1")
SIMMER_DSP_UNARY(simmer_unpack_odd_u8, "uxtb16 %0, %1, ror #8")
SIMMER_DSP_BINARY(simmer_add_s16x2, "sadd16 %0, %1, %2")
SIMMER_DSP_BINARY(simmer_subtract_s16x2, "ssub16 %0, %1, %2")
SIMMER_DSP_BINARY(simmer_pack_low_halves, "pkhbt %0, %1, %2, lsl #16")
SIMMER_DSP_BINARY(simmer_pack_high_halves, "pkhtb %0, %2, %1, asr #16")

SIMMER_ALWAYS_INLINE uint32_t simmer_quadruple_s16x2(uint32_t pair)
{
    uint32_t result;
    __asm__("and %0, %2, %1, lsl #2" : "=r"(result) : "r"(pair), "r"(0xFFFCFFFCu));
    return result;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_pack_s16x2(uint32_t pair)
{
    return pair;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_select_s8x4(uint32_t a, uint32_t b, uint32_t if_true, uint32_t if_false)
{
    uint32_t result;
    __asm__("ssub8 %0, %1, %2\n"
            "sel %0, %3, %4"
            : "=&r"(result)
            : "r"(a), "r"(b), "r"(if_true), "r"(if_false));
    return result;
}

SIMMER_ALWAYS_INLINE int32_t simmer_multiply_high(int32_t a, int32_t b, int32_t addend)
{
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(addend));
    return result;
}

/* clang-format off */

/* Converts a doubled sum to int8, as simmer_requantize_folded does.
 *
 *   r3  multiplier    r4  rounding      r5  shift
 */
#define SIMMER_DSP_REQUANTIZE                                                                       \
    ".macro requantize sum, scratch\n"                                                              \
    "    .if .Lis_signed\n"                                                                         \
    "        add \\scratch, r4, \\sum, asr #31\n"                                                   \
    "        smmlar \\sum, \\sum, r3, \\scratch\n"                                                  \
    "    .else\n"                                                                                   \
    "        smmlar \\sum, \\sum, r3, r4\n"                                                         \
    "    .endif\n"                                                                                  \
    "    asr \\sum, \\sum, r5\n"                                                                    \
    "    ssat \\sum, #8, \\sum\n"                                                                   \
    ".endm\n"

/* A word of interleaved weights is multiplied unchanged, which accumulates even + 256 * odd, and again
 * after one SXTB16, which accumulates the even filter. The odd filter's sum is their difference, so its
 * bytes are never unpacked. Plain weights need a second SXTB16 and a scratch register.
 *
 * With two lanes:
 *   r2 r3  values of each lane          r4 r5  weights of filters 0 and 1, and of filters 2 and 3
 *
 * With one lane, enough registers are free to load two K blocks consecutively:
 *   r2 r3  values of each K block       r4 r5  weights of the first      r6 r7  weights of the second
 *   r12  scratch
 */
#define SIMMER_DSP_IM2COL                                                                             \
    SIMMER_DSP_REQUANTIZE                                                                             \
    ".set .Lsp_operands, .Lsp_values\n"                                                               \
    ".set .Lk_block_bytes, 4\n"                                                                       \
    ".macro prepare_values\n"                                                                         \
    ".endm\n"                                                                                         \
    ".macro accumulate first, sum, second_sum, value, word\n"                                         \
    "    .if \\first\n"                                                                               \
    "        smuad \\sum, \\value, \\word\n"                                                          \
    "    .else\n"                                                                                     \
    "        smlad \\sum, \\value, \\word, \\sum\n"                                                   \
    "    .endif\n"                                                                                    \
    "    .if .Llane_count == 2 && \\first\n"                                                          \
    "        smuad \\second_sum, r3, \\word\n"                                                        \
    "    .elseif .Llane_count == 2\n"                                                                 \
    "        smlad \\second_sum, r3, \\word, \\second_sum\n"                                          \
    "    .endif\n"                                                                                    \
    ".endm\n"                                                                                         \
    ".macro accumulate_two_filters first, word, scratch, value, even, odd, second_even, second_odd\n" \
    "    .if .Lis_interleaved\n"                                                                      \
    "        accumulate \\first, \\odd, \\second_odd, \\value, \\word\n"                              \
    "    .else\n"                                                                                     \
    "        sxtb16 \\scratch, \\word, ror #8\n"                                                      \
    "        accumulate \\first, \\odd, \\second_odd, \\value, \\scratch\n"                           \
    "    .endif\n"                                                                                    \
    "    sxtb16 \\word, \\word\n"                                                                     \
    "    accumulate \\first, \\even, \\second_even, \\value, \\word\n"                                \
    ".endm\n"                                                                                         \
    ".macro run_k_block first\n"                                                                      \
    "    .if .Llane_count == 2\n"                                                                     \
    "        ldr r2, [r0, #.Lvalue_offset]\n"                                                         \
    "        ldr r3, [r0, #.Lvalue_offset + .Lim2col_stride]\n"                                       \
    "        ldr r4, [r1, #.Lweight_offset]\n"                                                        \
    "        .if .Lis_interleaved\n"                                                                  \
    "            ldr r5, [r1, #.Lweight_offset + 4]\n"                                                \
    "        .endif\n"                                                                                \
    "        accumulate_two_filters \\first, r4, r5, r2, r8, r9, r6, r7\n"                            \
    "        .if !.Lis_interleaved\n"                                                                 \
    "            ldr r5, [r1, #.Lweight_offset + 4]\n"                                                \
    "        .endif\n"                                                                                \
    "        accumulate_two_filters \\first, r5, r4, r2, r10, r11, r12, lr\n"                         \
    "    .elseif .Lvalue_offset & 4\n"                                                                \
    "        ldr r2, [r0, #.Lvalue_offset - 4]\n"                                                     \
    "        ldr r4, [r1, #.Lweight_offset - 8]\n"                                                    \
    "        ldr r5, [r1, #.Lweight_offset - 4]\n"                                                    \
    "        ldr r3, [r0, #.Lvalue_offset]\n"                                                         \
    "        ldr r6, [r1, #.Lweight_offset]\n"                                                        \
    "        ldr r7, [r1, #.Lweight_offset + 4]\n"                                                    \
    "        .set .Lis_first, .Lvalue_offset == 4\n"                                                  \
    "        accumulate_two_filters .Lis_first, r4, r12, r2, r8, r9, lr, lr\n"                        \
    "        accumulate_two_filters .Lis_first, r5, r12, r2, r10, r11, lr, lr\n"                      \
    "        accumulate_two_filters 0, r6, r12, r3, r8, r9, lr, lr\n"                                 \
    "        accumulate_two_filters 0, r7, r12, r3, r10, r11, lr, lr\n"                               \
    "    .endif\n"                                                                                    \
    "    .set .Lvalue_offset, .Lvalue_offset + 4\n"                                                   \
    "    .set .Lweight_offset, .Lweight_offset + 8\n"                                                 \
    ".endm\n"                                                                                         \
    ".macro requantize_lane sum, is_odd\n"                                                            \
    "    .if \\is_odd && .Lis_interleaved\n"                                                          \
    "        add \\sum, r2, \\sum, asr #7\n"                                                          \
    "    .else\n"                                                                                     \
    "        add \\sum, r2, \\sum, lsl #1\n"                                                          \
    "    .endif\n"                                                                                    \
    "    requantize \\sum, r0\n"                                                                      \
    ".endm\n"                                                                                         \
    ".macro requantize_filter sum, second_sum, is_odd\n"                                              \
    "    ldm r1!, {r2, r3, r4, r5}\n"                          /* one simmer_folded_requant_params */               \
    "    requantize_lane \\sum, \\is_odd\n"                                                           \
    "    .if .Llane_count == 2\n"                                                                     \
    "        requantize_lane \\second_sum, \\is_odd\n"                                                \
    "    .endif\n"                                                                                    \
    ".endm\n"                                                                                         \
    ".macro requantize_block\n"                                                                       \
    "    .if .Lis_interleaved\n"                                                                      \
    "        sub r9, r9, r8\n"                                                                        \
    "        sub r11, r11, r10\n"                                                                     \
    "    .endif\n"                                                                                    \
    "    .if .Lis_interleaved && .Llane_count == 2\n"                                                 \
    "        subs r7, r7, r6\n"                                                                       \
    "        sub lr, lr, r12\n"                                                                       \
    "    .endif\n"                                                                                    \
    "    requantize_filter r8, r6, 0\n"                                                               \
    "    requantize_filter r9, r7, 1\n"                                                               \
    "    requantize_filter r10, r12, 0\n"                                                             \
    "    requantize_filter r11, lr, 1\n"                                                              \
    ".endm\n"

#define SIMMER_DSP_WINOGRAD                                                                         \
    ".macro accumulate_two_filters first, offset, a, b, second_a, second_b\n"                       \
    "    ldr r4, [r1, #.Lweight_offset + \\offset]\n"                                               \
    "    ldr r5, [r1, #.Lweight_offset + \\offset + .Lfilter_bytes]\n"                              \
    "    .if \\first\n"                                                                             \
    "        smuad \\a, r2, r4\n"                                                                   \
    "        smuad \\second_a, r3, r4\n"                                                            \
    "        smuad \\b, r2, r5\n"                                                                   \
    "        smuad \\second_b, r3, r5\n"                                                            \
    "    .else\n"                                                                                   \
    "        smlad \\a, r2, r4, \\a\n"                                                              \
    "        smlad \\second_a, r3, r4, \\second_a\n"                                                \
    "        smlad \\b, r2, r5, \\b\n"                                                              \
    "        smlad \\second_b, r3, r5, \\second_b\n"                                                \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro accumulate_k_block first\n"                                                             \
    "    ldr r2, [r0, #.Lvalue_offset]\n"                                                           \
    "    ldr r3, [r0, #.Lvalue_offset + .Ltile_bytes]\n"                                            \
    "    accumulate_two_filters \\first, 0, r8, r9, r6, r7\n"                                       \
    "    accumulate_two_filters \\first, (2 * .Lfilter_bytes), r10, r11, r12, lr\n"                 \
    ".endm\n"

/* One SMLAD accumulates two taps of a kernel column. Where the column covers only one row of a pair, SMLATB
 * multiplies the second row by the first tap, or SMLABT multiplies the first row by the last tap. */
#define SIMMER_DSP_DEPTHWISE                                                                        \
    SIMMER_DSP_REQUANTIZE                                                                           \
    ".set .Lrows_per_load, 2\n"                                                                     \
    ".macro load_operand register, base, offset\n"                                                  \
    "    ldr \\register, [\\base, #\\offset]\n"                                                     \
    ".endm\n"                                                                                       \
    ".macro find_weight offset, tap\n"                                                              \
    "    .if \\tap < -1 || \\tap >= .Lkernel_height\n"                                              \
    "        .set \\offset, -1\n"                                                                   \
    "    .elseif \\tap == -1\n"                                                                     \
    "        .set \\offset, 0\n"                                                                    \
    "    .elseif \\tap == .Lkernel_height - 1 && (.Lkernel_height & 1)\n"                           \
    "        .set \\offset, 16 * (.Lcolumn_words - 1)\n"                                            \
    "    .elseif \\tap == .Lkernel_height - 1 || (\\tap & 1) == 0\n"                                \
    "        .set \\offset, 16 * (\\tap / 2)\n"                                                     \
    "    .else\n"                                                                                   \
    "        .set \\offset, 16 * (.Lfull_pair_count + \\tap / 2)\n"                                 \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro accumulate tap, sum, value, weight, addend\n"                                           \
    "    .if \\tap == -1\n"                                                                         \
    "        smlatb \\sum, \\value, \\weight, \\addend\n"                                           \
    "    .elseif \\tap == .Lkernel_height - 1\n"                                                    \
    "        smlabt \\sum, \\value, \\weight, \\addend\n"                                           \
    "    .else\n"                                                                                   \
    "        smlad \\sum, \\value, \\weight, \\addend\n"                                            \
    "    .endif\n"                                                                                  \
    ".endm\n"

/* clang-format on */

#define SIMMER_DSP_HELPERS \
    "requantize, accumulate, accumulate_two_filters, requantize_lane, requantize_filter"
#define SIMMER_IM2COL_DSP(...) SIMMER_ASM_IM2COL(SIMMER_DSP_IM2COL, SIMMER_DSP_HELPERS, __VA_ARGS__)
#define SIMMER_WINOGRAD(...) SIMMER_ASM_WINOGRAD(SIMMER_DSP_WINOGRAD, __VA_ARGS__)
#define SIMMER_DEPTHWISE(...) SIMMER_ASM_DEPTHWISE(SIMMER_DSP_DEPTHWISE, __VA_ARGS__)

#endif
#endif
