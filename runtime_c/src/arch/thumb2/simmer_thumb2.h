/* The arithmetic of the convolution microkernels for Cortex-M3, where MUL takes one cycle, MLA takes two, and
 * there is no SIMD. simmer_thumb2_loops.h has the loops, their register maps and their stack slots. */
#ifndef SIMMER_THUMB2_H
#define SIMMER_THUMB2_H

#include "simmer_thumb2_loops.h"

#if defined(SIMMER_THUMB2) && !defined(SIMMER_HAS_CONV_ASSEMBLY)
#define SIMMER_HAS_CONV_ASSEMBLY

/* clang-format off */

/* Converts a doubled sum to int8, as simmer_requantize_folded does.
 *
 *   r3  multiplier    r4  rounding      r5  shift
 */
#define SIMMER_THUMB2_REQUANTIZE                                                                    \
    ".macro requantize sum, scratch\n"                                                              \
    "    smull \\scratch, \\sum, \\sum, r3\n"                                                       \
    "    .if .Lis_signed\n"                                                                         \
    "        add \\scratch, \\sum, \\scratch, lsr #31\n"                                            \
    "        add \\sum, \\scratch, \\sum, asr #31\n"                                                \
    "    .else\n"                                                                                   \
    "        add \\sum, \\sum, \\scratch, lsr #31\n"                                                \
    "    .endif\n"                                                                                  \
    "    add \\sum, r4\n"                                                                           \
    "    asr \\sum, \\sum, r5\n"                                                                    \
    "    ssat \\sum, #8, \\sum\n"                                                                   \
    ".endm\n"

/* With two lanes, `requantize_filter` first separates the lanes' sums: see SIMMER_THUMB2_OFFSET_INPUT.
 *
 *   r0  scratch       r2  doubled bias  r3  multiplier    r4  rounding      r5  shift
 */
#define SIMMER_THUMB2_REQUANTIZE_BLOCK                                                              \
    SIMMER_THUMB2_REQUANTIZE                                                                        \
    ".macro requantize_filter sum, upper\n"                                                         \
    "    ldm r1!, {r2, r3, r4, r5}\n"                          /* one simmer_folded_requant_params */             \
    "    .if .Llane_count == 2\n"                                                                   \
    "        add \\upper, \\upper, r5, lsr #20\n"                                                   \
    "        sub \\sum, \\sum, \\upper, lsl #16\n"                                                  \
    "        add \\upper, r2, \\upper, lsl #1\n"                                                    \
    "        requantize \\upper, r0\n"                                                              \
    "    .endif\n"                                                                                  \
    "    add \\sum, r2, \\sum, lsl #1\n"                                                            \
    "    requantize \\sum, r0\n"                                                                    \
    ".endm\n"                                                                                       \
    ".macro requantize_block\n"                                                                     \
    "    requantize_filter r8, r6\n"                                                                \
    "    requantize_filter r9, r7\n"                                                                \
    "    requantize_filter r10, r12\n"                                                              \
    "    requantize_filter r11, lr\n"                                                               \
    ".endm\n"

/* Two positions share each multiplication: their values, offset by 129 to 1..256, are packed in one word. One
 * accumulator sums the full products and another sums their upper halves. A lower half borrows from the upper
 * half exactly when the weight is negative, so bits 20 to 31 of a filter's shift count its negative weights.
 *
 * `prepare_values` packs the words into the bytes that precede the im2col buffer:
 *
 *   r0  values        r2 r4  first lane's values     r3 r5  second lane's values
 *   r6  end of the packed values        r7  write cursor      r8  start of the packed values
 *
 * `run_k_block` alternates r2 to r5 between packed values and weights.
 */
#define SIMMER_THUMB2_OFFSET_INPUT                                                                  \
    SIMMER_THUMB2_REQUANTIZE_BLOCK                                                                  \
    ".set .Lsp_operands, .Lsp_packed_values\n"                                                      \
    ".set .Lk_block_bytes, 8\n"                                                                     \
    ".macro prepare_values\n"                                                                       \
    "    ldr r6, [sp, #.Lsp_im2col_buffer]\n"                                                       \
    "    movw r7, #8 * .Lk_block_count\n"                                                           \
    "    sub r7, r6, r7\n"                                                                          \
    "    str r7, [sp, #.Lsp_packed_values]\n"                                                       \
    "    mov r8, r7\n"                                                                              \
    "8:\n"                                                                                          \
    "    ldrsh r2, [r0]\n"                                                                          \
    "    ldrsh r3, [r0, #.Lim2col_stride]\n"                                                        \
    "    ldrsh r4, [r0, #2]\n"                                                                      \
    "    ldrsh r5, [r0, #.Lim2col_stride + 2]\n"                                                    \
    "    add r2, r2, r3, lsl #16\n"                                                                 \
    "    add r2, r2, #0x00810081\n"                                                                 \
    "    add r4, r4, r5, lsl #16\n"                                                                 \
    "    add r4, r4, #0x00810081\n"                                                                 \
    "    adds r0, #4\n"                                                                             \
    "    stm r7!, {r2, r4}\n"                                                                       \
    "    cmp r7, r6\n"                                                                              \
    "    bne 8b\n"                                                                                  \
    "    mov r0, r8\n"                                                                              \
    ".endm\n"                                                                                       \
    ".macro accumulate first, sum, upper, value, weight\n"                                          \
    "    .if \\first\n"                                                                             \
    "        mul \\sum, \\value, \\weight\n"                                                        \
    "        asr \\upper, \\sum, #16\n"                                                             \
    "    .else\n"                                                                                   \
    "        muls \\weight, \\value, \\weight\n"                                                    \
    "        add \\sum, \\weight\n"                                                                 \
    "        add \\upper, \\upper, \\weight, asr #16\n"                                             \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro run_k_block first\n"                                                                    \
    "    ldr r2, [r0, #.Lvalue_offset]\n"                                                           \
    "    ldrsb r3, [r1, #.Lweight_offset]\n"                                                        \
    "    ldrsb r4, [r1, #.Lweight_offset + 1]\n"                                                    \
    "    ldrsb r5, [r1, #.Lweight_offset + 4]\n"                                                    \
    "    accumulate \\first, r8, r6, r2, r3\n"                                                      \
    "    accumulate \\first, r9, r7, r2, r4\n"                                                      \
    "    accumulate \\first, r10, r12, r2, r5\n"                                                    \
    "    ldr r3, [r0, #.Lvalue_offset + 4]\n"                                                       \
    "    ldrsb r4, [r1, #.Lweight_offset + 5]\n"                                                    \
    "    ldrsb r5, [r1, #.Lweight_offset + 2]\n"                                                    \
    "    accumulate \\first, r11, lr, r2, r4\n"                                                     \
    "    accumulate 0, r8, r6, r3, r5\n"                                                            \
    "    ldrsb r2, [r1, #.Lweight_offset + 3]\n"                                                    \
    "    ldrsb r4, [r1, #.Lweight_offset + 6]\n"                                                    \
    "    ldrsb r5, [r1, #.Lweight_offset + 7]\n"                                                    \
    "    accumulate 0, r9, r7, r3, r2\n"                                                            \
    "    accumulate 0, r10, r12, r3, r4\n"                                                          \
    "    accumulate 0, r11, lr, r3, r5\n"                                                           \
    "    .set .Lvalue_offset, .Lvalue_offset + 8\n"                                                 \
    "    .set .Lweight_offset, .Lweight_offset + 8\n"                                               \
    ".endm\n"

/* Computes one position at a time.
 *
 *   r2  one value     r3 to r6  weights of filters 0 to 3
 */
#define SIMMER_THUMB2_SINGLE                                                                        \
    SIMMER_THUMB2_REQUANTIZE_BLOCK                                                                  \
    ".set .Lsp_operands, .Lsp_values\n"                                                             \
    ".set .Lk_block_bytes, 4\n"                                                                     \
    ".macro prepare_values\n"                                                                       \
    ".endm\n"                                                                                       \
    ".macro accumulate first, sum, weight\n"                                                        \
    "    .if \\first\n"                                                                             \
    "        mul \\sum, r2, \\weight\n"                                                             \
    "    .else\n"                                                                                   \
    "        mla \\sum, r2, \\weight, \\sum\n"                                                      \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro run_k_block first\n"                                                                    \
    "    .irp offset, 0, 2\n"                                                                       \
    "        ldrsh r2, [r0, #.Lvalue_offset + \\offset]\n"                                          \
    "        ldrsb r3, [r1, #.Lweight_offset + \\offset]\n"                                         \
    "        ldrsb r4, [r1, #.Lweight_offset + \\offset + 1]\n"                                     \
    "        ldrsb r5, [r1, #.Lweight_offset + \\offset + 4]\n"                                     \
    "        ldrsb r6, [r1, #.Lweight_offset + \\offset + 5]\n"                                     \
    "        .set .Lis_first, \\first && \\offset == 0\n"                                           \
    "        accumulate .Lis_first, r8, r3\n"                                                       \
    "        accumulate .Lis_first, r9, r4\n"                                                       \
    "        accumulate .Lis_first, r10, r5\n"                                                      \
    "        accumulate .Lis_first, r11, r6\n"                                                      \
    "    .endr\n"                                                                                   \
    "    .set .Lvalue_offset, .Lvalue_offset + 4\n"                                                 \
    "    .set .Lweight_offset, .Lweight_offset + 8\n"                                               \
    ".endm\n"

#define SIMMER_THUMB2_WINOGRAD                                                                      \
    ".macro accumulate_two_filters first, offset, a, b, second_a, second_b\n"                       \
    "    ldrsh r4, [r1, #.Lweight_offset + \\offset]\n"                                             \
    "    ldrsh r5, [r1, #.Lweight_offset + \\offset + .Lfilter_bytes]\n"                            \
    "    .if \\first\n"                                                                             \
    "        mul \\a, r2, r4\n"                                                                     \
    "        mul \\second_a, r3, r4\n"                                                              \
    "        mul \\b, r2, r5\n"                                                                     \
    "        mul \\second_b, r3, r5\n"                                                              \
    "    .else\n"                                                                                   \
    "        mla \\a, r2, r4, \\a\n"                                                                \
    "        mla \\second_a, r3, r4, \\second_a\n"                                                  \
    "        mla \\b, r2, r5, \\b\n"                                                                \
    "        mla \\second_b, r3, r5, \\second_b\n"                                                  \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro accumulate_k_block first\n"                                                             \
    "    ldrsh r2, [r0, #.Lvalue_offset]\n"                                                         \
    "    ldrsh r3, [r0, #.Lvalue_offset + .Ltile_bytes]\n"                                          \
    "    accumulate_two_filters \\first, 0, r8, r9, r6, r7\n"                                       \
    "    accumulate_two_filters \\first, (2 * .Lfilter_bytes), r10, r11, r12, lr\n"                 \
    "    ldrsh r2, [r0, #.Lvalue_offset + 2]\n"                                                     \
    "    ldrsh r3, [r0, #.Lvalue_offset + .Ltile_bytes + 2]\n"                                      \
    "    accumulate_two_filters 0, 2, r8, r9, r6, r7\n"                                             \
    "    accumulate_two_filters 0, (2 * .Lfilter_bytes + 2), r10, r11, r12, lr\n"                   \
    ".endm\n"

#define SIMMER_THUMB2_DEPTHWISE                                                                     \
    SIMMER_THUMB2_REQUANTIZE                                                                        \
    ".set .Lrows_per_load, 1\n"                                                                     \
    ".macro load_operand register, base, offset\n"                                                  \
    "    ldrsh \\register, [\\base, #\\offset]\n"                                                   \
    ".endm\n"                                                                                       \
    ".macro find_weight offset, tap\n"                                                              \
    "    .if \\tap < 0 || \\tap >= .Lkernel_height\n"                                               \
    "        .set \\offset, -1\n"                                                                   \
    "    .elseif \\tap < 2 * .Lfull_pair_count\n"                                                   \
    "        .set \\offset, 16 * (\\tap / 2) + 2 * (\\tap & 1)\n"                                   \
    "    .else\n"                                                                                   \
    "        .set \\offset, 16 * (.Lcolumn_words - 1) + 2\n"                                        \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro accumulate tap, sum, value, weight, addend\n"                                           \
    "    mla \\sum, \\value, \\weight, \\addend\n"                                                  \
    ".endm\n"

/* clang-format on */

#define SIMMER_THUMB2_HELPERS "requantize, requantize_filter, accumulate"
#define SIMMER_IM2COL_OFFSET_INPUT(...) \
    SIMMER_ASM_IM2COL(SIMMER_THUMB2_OFFSET_INPUT, SIMMER_THUMB2_HELPERS, __VA_ARGS__)
#define SIMMER_IM2COL_SINGLE(...) SIMMER_ASM_IM2COL(SIMMER_THUMB2_SINGLE, SIMMER_THUMB2_HELPERS, __VA_ARGS__)
#define SIMMER_WINOGRAD(...) SIMMER_ASM_WINOGRAD(SIMMER_THUMB2_WINOGRAD, __VA_ARGS__)
#define SIMMER_DEPTHWISE(...) SIMMER_ASM_DEPTHWISE(SIMMER_THUMB2_DEPTHWISE, __VA_ARGS__)

#endif
#endif
