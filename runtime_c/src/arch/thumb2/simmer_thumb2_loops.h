/* The loops of the convolution microkernels in Thumb-2. simmer_thumb2.h and simmer_dsp.h supply the
 * arithmetic, and simmer_scalar_loops.h specifies what each microkernel computes.
 *
 * r0 points at the input values and r1 at the weights. The assembler symbols .Lvalue_offset and
 * .Lweight_offset are the byte offsets from those registers of the next K block. Loads and stores are
 * grouped, because only the first of a consecutive sequence takes two cycles. */
#ifndef SIMMER_THUMB2_LOOPS_H
#define SIMMER_THUMB2_LOOPS_H

#include "simmer_assembly.h"
#include "simmer_microkernel.h"

#ifdef SIMMER_THUMB2

/* simmer_scalar.h documents these operations. */
#ifdef __OPTIMIZE__
#define SIMMER_HAS_BARRIERS
#define SIMMER_SCHEDULING_BARRIER() __asm__ volatile("")
#define SIMMER_FORCE_REGISTERS(...) SIMMER_FORCE_EIGHT_REGISTERS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0)
#define SIMMER_FORCE_EIGHT_REGISTERS(a, b, c, d, e, f, g, h, ...)                                      \
    do {                                                                                               \
        __asm__ volatile("" ::"ri"(a), "ri"(b), "ri"(c), "ri"(d), "ri"(e), "ri"(f), "ri"(g), "ri"(h)); \
        SIMMER_SCHEDULING_BARRIER();                                                                   \
    } while (0)

SIMMER_ALWAYS_INLINE uint32_t simmer_value_barrier(uint32_t value)
{
    __asm__("" : "+r"(value));
    return value;
}
#endif

#define SIMMER_HAS_SATURATE
SIMMER_ALWAYS_INLINE int32_t simmer_shift_and_saturate(int32_t value, uint32_t shift)
{
    int32_t result;
    __asm__("asr %0, %1, %2\n"
            "ssat %0, #8, %0"
            : "=r"(result)
            : "r"(value), "r"(shift));
    return result;
}

/* clang-format off */

/* `add_constant` adds any constant to a register, and may overwrite r2.
 *
 * `run_k_blocks` expands `run_k_block` for all K blocks: .Lpeeled_count of them unrolled, and the others
 * in a loop of .Literation_count iterations. The loop ends when `pointer` reaches the word in the slot
 * `end_slot`. */
#define SIMMER_ASM_K_LOOP(k_block_count, peeled_count, iteration_count)                             \
    SIMMER_ASM_SET(".Lk_block_count", k_block_count)                                                \
    SIMMER_ASM_SET(".Lpeeled_count", peeled_count)                                                  \
    SIMMER_ASM_SET(".Literation_count", iteration_count)                                            \
    ".set .Llooped_count, .Lk_block_count - .Lpeeled_count\n"                                       \
    ".macro add_constant register, amount\n"                                                        \
    "    .if (\\amount) >= 4096 || (\\amount) <= -4096\n"                                           \
    "        movw r2, #(\\amount) & 0xFFFF\n"                                                       \
    "        .if (\\amount) >> 16\n"                                                                \
    "            movt r2, #((\\amount) >> 16) & 0xFFFF\n"                                           \
    "        .endif\n"                                                                              \
    "        add \\register, r2\n"                                                                  \
    "    .elseif (\\amount) > 0\n"                                                                  \
    "        addw \\register, \\register, #(\\amount)\n"                                            \
    "    .elseif (\\amount) < 0\n"                                                                  \
    "        subw \\register, \\register, #-(\\amount)\n"                                           \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro run_k_blocks pointer, end_slot\n"                                                       \
    "    run_k_block 1\n"                                                                           \
    "    .rept .Lpeeled_count - 1\n"                                                                \
    "        run_k_block 0\n"                                                                       \
    "    .endr\n"                                                                                   \
    "    .if .Literation_count\n"                                                                   \
    "        .set .Lloop_value_offset, .Lvalue_offset\n"                                            \
    "        .set .Lloop_weight_offset, .Lweight_offset\n"                                          \
    "9:\n"                                                                                          \
    "        .rept .Llooped_count / .Literation_count\n"                                            \
    "            run_k_block 0\n"                                                                   \
    "        .endr\n"                                                                               \
    "        add_constant r0, (.Lvalue_offset - .Lloop_value_offset)\n"                             \
    "        add_constant r1, (.Lweight_offset - .Lloop_weight_offset)\n"                           \
    "        .set .Lvalue_offset, .Lloop_value_offset\n"                                            \
    "        .set .Lweight_offset, .Lloop_weight_offset\n"                                          \
    "        ldr r2, [sp, #\\end_slot]\n"                                                           \
    "        cmp \\pointer, r2\n"                                                                   \
    "        blo 9b\n"                                                                              \
    "    .endif\n"                                                                                  \
    ".endm\n"

/* Implements simmer_im2col_loop for one or two positions (lanes) at a time.
 *
 *   r0  values        r1  weights       r2 to r5  operands, then one filter's simmer_folded_requant_params
 *   r8 to r11  accumulators of filters 0 to 3        r6 r7 r12 lr  the same for the second lane
 *
 * `body` defines the following, and the assembler macros that are listed in `helpers`:
 *
 *   prepare_values        runs once for each set of lanes, and leaves the address of its operands in r0
 *   .Lsp_operands         the stack slot that also holds that address
 *   .Lk_block_bytes       the bytes of those operands in one K block
 *   run_k_block first     accumulates one K block; with `first`, it initializes the accumulators
 *   requantize_block      converts the accumulators to int8, and leaves the last filter's shift word in r5
 */
#define SIMMER_ASM_IM2COL(body, helpers, name, lane_count, k_block_count, peeled_count,               \
                          iteration_count, im2col_stride, layout, is_signed)                          \
    SIMMER_ASM_FUNCTION(void, name, SIMMER_IM2COL_PARAMETERS,                                         \
    SIMMER_ASM_SET(".Llane_count", lane_count)                                                        \
    SIMMER_ASM_SET(".Lim2col_stride", im2col_stride)                                                  \
    SIMMER_ASM_SET(".Lis_interleaved", layout == SIMMER_WEIGHTS_INTERLEAVED)                          \
    SIMMER_ASM_SET(".Lhas_offset_input", layout == SIMMER_WEIGHTS_OFFSET_INPUT)                       \
    SIMMER_ASM_SET(".Lis_signed", is_signed)                                                          \
    ".set .Lsp_values, 0\n"                                    /* the first lane's im2col values */   \
    ".set .Lsp_first_output, 4\n"                                                                     \
    ".set .Lsp_second_output, 8\n"                                                                    \
    ".set .Lsp_remaining_count, 12\n"                          /* positions left, minus one */        \
    ".set .Lsp_output_stride, 16\n"                                                                   \
    ".set .Lsp_weights, 20\n"                                                                         \
    ".set .Lsp_loop_end, 24\n"                                 /* r0 at the end of the K loop */      \
    ".set .Lsp_im2col_buffer, 28\n"                                                                   \
    ".set .Lsp_packed_values, 32\n"                            /* used by prepare_values */           \
    ".set .Lframe_bytes, 36\n"                                                                        \
    ".set .Lsp_fifth_argument, .Lframe_bytes + 9 * 4\n"                                               \
    SIMMER_ASM_K_LOOP(k_block_count, peeled_count, iteration_count)                                   \
    body                                                                                              \
    "    push {r4-r11, lr}\n"                                                                         \
    "    sub sp, #.Lframe_bytes\n"                                                                    \
    "    ldr r5, [sp, #.Lsp_fifth_argument]\n"                                                        \
    "    str r5, [sp, #.Lsp_output_stride]\n"                                                         \
    "    str r1, [sp, #.Lsp_weights]\n"                                                               \
    "    str r0, [sp, #.Lsp_im2col_buffer]\n"                                                         \
    "    subs r4, r3, #1\n"                                                                           \
    /* This loop runs once for each set of lanes. */                                                  \
    /* For an unpaired last position both lanes get its output address, and the first stores last. */ \
    "1:\n"                                                                                            \
    "    usat r3, #1, r4\n"                                                                           \
    "    mla r3, r3, r5, r2\n"                                                                        \
    "    stm sp, {r0, r2, r3, r4}\n"                           /* the first four slots */             \
    "    prepare_values\n"                                                                            \
    "    .if .Literation_count\n"                                                                     \
    "        mov r3, r0\n"                                                                            \
    "        add_constant r3, (.Llooped_count * .Lk_block_bytes)\n"                                   \
    "        str r3, [sp, #.Lsp_loop_end]\n"                                                          \
    "    .endif\n"                                                                                    \
    /* This loop runs once for each block of four filters. */                                         \
    "2:\n"                                                                                            \
    ".set .Lvalue_offset, 0\n"                                                                        \
    ".set .Lweight_offset, 0\n"                                                                       \
    "    run_k_blocks r0, .Lsp_loop_end\n"                                                            \
    "    add_constant r1, .Lweight_offset\n"                                                          \
    "    requantize_block\n"                                                                          \
    /* r5 becomes the block's channel offset. The flags say whether it is 0, which ends the loop. */  \
    "    .if .Lhas_offset_input\n"                                                                    \
    "        ubfx r5, r5, #8, #12\n"                                                                  \
    "        cmp r5, #0\n"                                                                            \
    "    .else\n"                                                                                     \
    "        lsrs r5, r5, #8\n"                                                                       \
    "    .endif\n"                                                                                    \
    "    ldr r0, [sp, #.Lsp_operands]\n"                                                              \
    "    ldr r2, [sp, #.Lsp_first_output]\n"                                                          \
    "    .if .Llane_count == 2\n"                                                                     \
    "        ldr r3, [sp, #.Lsp_second_output]\n"                                                     \
    "        add r3, r5\n"                                                                            \
    "        add r2, r5\n"                                                                            \
    "        strb r6, [r3]\n"                                                                         \
    "        strb r7, [r3, #1]\n"                                                                     \
    "        strb r12, [r3, #2]\n"                                                                    \
    "        strb lr, [r3, #3]\n"                                                                     \
    "    .else\n"                                                                                     \
    "        add r2, r5\n"                                                                            \
    "    .endif\n"                                                                                    \
    "    strb r8, [r2]\n"                                                                             \
    "    strb r9, [r2, #1]\n"                                                                         \
    "    strb r10, [r2, #2]\n"                                                                        \
    "    strb r11, [r2, #3]\n"                                                                        \
    "    bne 2b\n"                                                                                    \
    "    .if .Lsp_operands != .Lsp_values\n"                                                          \
    "        ldr r0, [sp, #.Lsp_values]\n"                                                            \
    "    .endif\n"                                                                                    \
    "    ldr r4, [sp, #.Lsp_remaining_count]\n"                                                       \
    "    ldr r5, [sp, #.Lsp_output_stride]\n"                                                         \
    "    ldr r1, [sp, #.Lsp_weights]\n"                                                               \
    "    .if .Llane_count * .Lim2col_stride < 4096\n"                                                 \
    "        addw r0, r0, #.Llane_count * .Lim2col_stride\n"                                          \
    "    .else\n"                                                                                     \
    "        mov r3, r2\n"                                                                            \
    "        add_constant r0, (.Llane_count * .Lim2col_stride)\n"                                     \
    "        mov r2, r3\n"                                                                            \
    "    .endif\n"                                                                                    \
    "    add r2, r2, r5, lsl #.Llane_count - 1\n"                                                     \
    "    subs r4, #.Llane_count\n"                                                                    \
    "    bge 1b\n"                                                                                    \
    "    add sp, #.Lframe_bytes\n"                                                                    \
    "    pop {r4-r11, pc}\n"                                                                          \
    SIMMER_ASM_PURGE("add_constant, run_k_blocks, run_k_block, prepare_values, requantize_block")     \
    SIMMER_ASM_PURGE(helpers))

/* Implements simmer_winograd_loop.
 *
 *   r0  record        r1  weights       r2 r3  inputs of both tiles      r4 r5  weights of two filters
 *   r8 to r11  accumulators of filters 0 to 3        r6 r7 r12 lr  the same for the second tile
 *
 * `body` defines `accumulate_k_block first` and its helper `accumulate_two_filters`.
 */
#define SIMMER_ASM_WINOGRAD(body, name, k_block_count, peeled_count, iteration_count, point_count,  \
                            phase_point_count)                                                      \
    SIMMER_ASM_FUNCTION(void, name,                                                                 \
        (simmer_aliased_u32 *records, const simmer_aliased_u32 *weights, int32_t count),            \
    SIMMER_ASM_SET(".Ltile_bytes", 4 * point_count)                                                 \
    SIMMER_ASM_SET(".Lfilter_bytes", 4 * phase_point_count)                                         \
    ".set .Lsp_remaining_count, 0\n"                           /* records left */                   \
    ".set .Lsp_points_end, 4\n"                                /* r1 after the last point */        \
    ".set .Lsp_loop_end, 8\n"                                  /* r1 at the end of the K loop */    \
    ".set .Lframe_bytes, 12\n"                                                                      \
    SIMMER_ASM_K_LOOP(k_block_count, peeled_count, iteration_count)                                 \
    ".set .Lrecord_bytes, (8 + 2 * .Lk_block_count) * .Ltile_bytes\n"                               \
    body                                                                                            \
    ".macro run_k_block first\n"                                                                    \
    /* The offset of a load is at most 4095. */                                                     \
    "    .if .Lvalue_offset + .Ltile_bytes > 4092\n"                                                \
    "        addw r0, r0, #.Lvalue_offset - 8 * .Ltile_bytes\n"                                     \
    "        .set .Lvalue_offset, 8 * .Ltile_bytes\n"                                               \
    "    .endif\n"                                                                                  \
    "    accumulate_k_block \\first\n"                                                              \
    "    .set .Lvalue_offset, .Lvalue_offset + 2 * .Ltile_bytes\n"                                  \
    "    .set .Lweight_offset, .Lweight_offset + 4 * .Lfilter_bytes\n"                              \
    ".endm\n"                                                                                       \
    "    push {r4-r11, lr}\n"                                                                       \
    "    mov r3, r2\n"                                                                              \
    "    add r4, r1, #.Lfilter_bytes\n"                                                             \
    "    mov r5, r1\n"                                                                              \
    "    add_constant r5, (.Llooped_count * 4 * .Lfilter_bytes)\n"                                  \
    "    push {r3, r4, r5}\n"                                  /* the three slots */                \
    /* This loop runs once for each point of each record. */                                        \
    "1:\n"                                                                                          \
    ".set .Lvalue_offset, 8 * .Ltile_bytes\n"                                                       \
    ".set .Lweight_offset, 0\n"                                                                     \
    "    run_k_blocks r1, .Lsp_loop_end\n"                                                          \
    /* Both pointers return to the first K block, and advance to the next point. */                 \
    "    add_constant r0, (4 + .Lvalue_offset - .Lrecord_bytes)\n"                                  \
    "    add_constant r1, (4 + .Lweight_offset - .Lk_block_count * 4 * .Lfilter_bytes)\n"           \
    ".set .Lsum_offset, -4\n"                                                                       \
    "    .irp sum, r8, r9, r10, r11, r6, r7, r12, lr\n"                                             \
    "        str \\sum, [r0, #.Lsum_offset]\n"                                                      \
    "        .set .Lsum_offset, .Lsum_offset + .Ltile_bytes\n"                                      \
    "    .endr\n"                                                                                   \
    "    ldr r2, [sp, #.Lsp_points_end]\n"                                                          \
    "    cmp r1, r2\n"                                                                              \
    "    bne 1b\n"                                                                                  \
    "    add_constant r0, (.Lrecord_bytes - .Lfilter_bytes)\n"                                      \
    "    subs r1, #.Lfilter_bytes\n"                                                                \
    "    ldr r2, [sp, #.Lsp_remaining_count]\n"                                                     \
    "    subs r2, #1\n"                                                                             \
    "    str r2, [sp, #.Lsp_remaining_count]\n"                                                     \
    "    bne 1b\n"                                                                                  \
    "    add sp, #.Lframe_bytes\n"                                                                  \
    "    pop {r4-r11, pc}\n"                                                                        \
    SIMMER_ASM_PURGE("add_constant, run_k_blocks, run_k_block")                                     \
    SIMMER_ASM_PURGE("accumulate_k_block, accumulate_two_filters"))

/* The assembler macros of SIMMER_ASM_DEPTHWISE. `accumulate_column` handles kernel column .Lkernel_x for
 * both output rows. Its arguments are the value registers of positions 0 to 2, which rotate from column to
 * column so that each value is loaded once. .Lupper_tap and .Llower_tap are the kernel rows that the
 * current input row meets in the upper and the lower output row. */
#define SIMMER_ASM_DEPTHWISE_MACROS                                                                 \
    ".macro load_value register, x\n"                                                               \
    "    .if \\x == .Lpatch_width - 1 || (\\x < .Lpatch_width && .Lkernel_x < .Lstride_x)\n"        \
    "        .set .Lrow_offset, .Lupper_tap / 2 * .Lrow_pair_stride + 2 * (.Lupper_tap & 1)\n"      \
    "        .set .Lvalue_offset, .Lrow_offset + 16 * (.Lkernel_x + \\x * .Lstride_x)\n"            \
    "        load_operand \\register, r0, .Lvalue_offset\n"                                         \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro accumulate_position x, tap, sum, value, weight\n"                                       \
    "    .if \\x < .Lpatch_width && \\tap <= 0 && .Lkernel_x == 0\n"                                \
    "        accumulate \\tap, \\sum, \\value, \\weight, r7\n"                                      \
    "    .elseif \\x < .Lpatch_width\n"                                                             \
    "        accumulate \\tap, \\sum, \\value, \\weight, \\sum\n"                                   \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro accumulate_row tap, weight, x0, x1, x2, sum0, sum1, sum2\n"                             \
    "    accumulate_position 0, \\tap, \\sum0, \\x0, \\weight\n"                                    \
    "    accumulate_position 1, \\tap, \\sum1, \\x1, \\weight\n"                                    \
    "    accumulate_position 2, \\tap, \\sum2, \\x2, \\weight\n"                                    \
    ".endm\n"                                                                                       \
    ".macro accumulate_column x0, x1, x2\n"                                                         \
    "    .if .Lkernel_x < .Lkernel_width\n"                                                         \
    "        load_value \\x0, 0\n"                                                                  \
    "        load_value \\x1, 1\n"                                                                  \
    "        load_value \\x2, 2\n"                                                                  \
    "        .set .Lweight_offset, .Lfirst_weight + 16 * .Lcolumn_words * .Lkernel_x\n"             \
    "        .if .Lupper_weight >= 0\n"                                                             \
    "            load_operand r5, r1, (.Lweight_offset + .Lupper_weight)\n"                         \
    "        .endif\n"                                                                              \
    "        .if .Llower_weight >= 0 && .Llower_weight != .Lupper_weight\n"                         \
    "            load_operand r6, r1, (.Lweight_offset + .Llower_weight)\n"                         \
    "            accumulate_row .Llower_tap, r6, \\x0, \\x1, \\x2, r11, r12, lr\n"                  \
    "        .elseif .Llower_weight >= 0\n"                                                         \
    "            accumulate_row .Llower_tap, r5, \\x0, \\x1, \\x2, r11, r12, lr\n"                  \
    "        .endif\n"                                                                              \
    "        .if .Lupper_weight >= 0\n"                                                             \
    "            accumulate_row .Lupper_tap, r5, \\x0, \\x1, \\x2, r8, r9, r10\n"                   \
    "        .endif\n"                                                                              \
    "    .endif\n"                                                                                  \
    "    .set .Lkernel_x, .Lkernel_x + .Lstride_x\n"                                                \
    ".endm\n"                                                                                       \
    ".macro for_each_position action, register, sum0, sum1, sum2\n"                                 \
    "    \\action \\sum0, \\register, 0\n"                                                          \
    "    .if .Lpatch_width > 1\n"                                                                   \
    "        \\action \\sum1, \\register, 1\n"                                                      \
    "    .endif\n"                                                                                  \
    "    .if .Lpatch_width > 2\n"                                                                   \
    "        \\action \\sum2, \\register, 2\n"                                                      \
    "    .endif\n"                                                                                  \
    ".endm\n"                                                                                       \
    ".macro requantize_position sum, scratch, x\n"                                                  \
    "    requantize \\sum, \\scratch\n"                                                             \
    ".endm\n"                                                                                       \
    ".macro store_position sum, base, x\n"                                                          \
    "    strb \\sum, [\\base, #\\x * .Lposition_stride]\n"                                          \
    ".endm\n"

/* Implements simmer_depthwise_loop.
 *
 *   r0  input tile    r1  weights       r2 to r4  values of positions 0 to 2      r7  doubled bias
 *   r5 r6  weights for the upper and the lower output row
 *   r8 r9 r10  accumulators of the upper row         r11 r12 lr  accumulators of the lower row
 *
 * `body` defines the following:
 *
 *   .Lrows_per_load       the input rows that one operand holds
 *   load_operand          loads values or weights
 *   find_weight           sets a symbol to the offset of the weights from kernel row `tap` on, or to -1
 *   accumulate            adds the product of a value and a weight to `addend`
 *   requantize            converts one accumulator to int8, with multiplier, rounding and shift in r3 to r5
 */
#define SIMMER_ASM_DEPTHWISE(body, name, kernel_height, kernel_width, stride_y, stride_x, patch_width, \
                             row_pair_stride, position_stride, channel_stride, is_signed)              \
    SIMMER_ASM_FUNCTION(void, name, SIMMER_DEPTHWISE_PARAMETERS,                                       \
    SIMMER_ASM_SET_DEPTHWISE_SHAPE(kernel_height, kernel_width, stride_y, stride_x, patch_width,       \
                                   row_pair_stride)                                                    \
    SIMMER_ASM_SET(".Lposition_stride", position_stride)                                               \
    SIMMER_ASM_SET(".Lchannel_stride", channel_stride)                                                 \
    SIMMER_ASM_SET(".Lis_signed", is_signed)                                                           \
    ".set .Lsp_upper_output, 0\n"                                                                      \
    ".set .Lsp_lower_output, 4\n"                                                                      \
    ".set .Lsp_input_tile, 8\n"                                                                        \
    ".set .Lsp_output, 12\n"                                                                           \
    ".set .Lsp_next_patch, 16\n"                                                                       \
    ".set .Lframe_bytes, 20\n"                                                                         \
    /* These are byte offsets in `weights`. The doubled bias is at offset 0. */                        \
    ".set .Lmultiplier, 16\n"                                                                          \
    ".set .Lrounding, 32\n"                                                                            \
    ".set .Lshift, 48\n"                                                                               \
    ".set .Lfirst_weight, 64\n"                                                                        \
    body                                                                                               \
    SIMMER_ASM_DEPTHWISE_MACROS                                                                        \
    "    push {r4-r11, lr}\n"                                                                          \
    "    push {r0, r2, r3}\n"                                  /* the last three slots */              \
    "    sub sp, #.Lsp_input_tile\n"                                                                   \
    "    mov r4, r3\n"                                                                                 \
    "    mov r3, r2\n"                                                                                 \
    /* This loop runs once for each patch. */                                                          \
    "1:\n"                                                                                             \
    "    ldm r4!, {r5, r6, r7}\n"                              /* one simmer_patch */                  \
    "    add r0, r5\n"                                                                                 \
    "    add r6, r3\n"                                                                                 \
    "    add r7, r3\n"                                                                                 \
    "    str r6, [sp, #.Lsp_upper_output]\n"                                                           \
    "    str r7, [sp, #.Lsp_lower_output]\n"                                                           \
    "    str r4, [sp, #.Lsp_next_patch]\n"                                                             \
    /* This loop runs once for each of four channels. */                                               \
    "2:\n"                                                                                             \
    "    ldr r7, [r1]\n"                                                                               \
    ".set .Lupper_tap, 0\n"                                                                            \
    "    .rept (.Lkernel_height + .Lstride_y + .Lrows_per_load - 1) / .Lrows_per_load\n"               \
    "        .set .Llower_tap, .Lupper_tap - .Lstride_y\n"                                             \
    "        find_weight .Lupper_weight, .Lupper_tap\n"                                                \
    "        find_weight .Llower_weight, .Llower_tap\n"                                                \
    "        .set .Lphase, 0\n"                                                                        \
    "        .rept .Lstride_x\n"                                                                       \
    "            .set .Lkernel_x, .Lphase\n"                                                           \
    "            .set .Lphase, .Lphase + 1\n"                                                          \
    "            .rept (.Lkernel_width + 2) / 3\n"                                                     \
    "                accumulate_column r2, r3, r4\n"                                                   \
    "                accumulate_column r3, r4, r2\n"                                                   \
    "                accumulate_column r4, r2, r3\n"                                                   \
    "            .endr\n"                                                                              \
    "        .endr\n"                                                                                  \
    "        .set .Lupper_tap, .Lupper_tap + .Lrows_per_load\n"                                        \
    "    .endr\n"                                                                                      \
    "    ldr r3, [r1, #.Lmultiplier]\n"                                                                \
    "    ldr r4, [r1, #.Lrounding]\n"                                                                  \
    "    ldr r5, [r1, #.Lshift]\n"                                                                     \
    "    ldr r2, [sp, #.Lsp_upper_output]\n"                                                           \
    "    ldr r6, [sp, #.Lsp_lower_output]\n"                                                           \
    "    for_each_position requantize_position, r7, r8, r9, r10\n"                                     \
    "    for_each_position requantize_position, r7, r11, r12, lr\n"                                    \
    "    addw r3, r2, #.Lchannel_stride\n"                                                             \
    "    addw r4, r6, #.Lchannel_stride\n"                                                             \
    "    for_each_position store_position, r6, r11, r12, lr\n"                                         \
    "    for_each_position store_position, r2, r8, r9, r10\n"                                          \
    "    str r3, [sp, #.Lsp_upper_output]\n"                                                           \
    "    str r4, [sp, #.Lsp_lower_output]\n"                                                           \
    /* The input tile is aligned to 16 bytes, so bits 2 and 3 of r0 count the channels. */             \
    "    adds r1, #4\n"                                                                                \
    "    adds r0, #4\n"                                                                                \
    "    tst r0, #12\n"                                                                                \
    "    bne 2b\n"                                                                                     \
    "    subs r1, #16\n"                                                                               \
    "    sub r2, r0, #16\n"                                                                            \
    "    ldr r0, [sp, #.Lsp_input_tile]\n"                                                             \
    "    ldr r3, [sp, #.Lsp_output]\n"                                                                 \
    "    ldr r4, [sp, #.Lsp_next_patch]\n"                                                             \
    "    cmp r2, r0\n"                                                                                 \
    "    bne 1b\n"                                                                                     \
    "    add sp, #.Lframe_bytes\n"                                                                     \
    "    pop {r4-r11, pc}\n"                                                                           \
    SIMMER_ASM_PURGE("load_operand, find_weight, accumulate, requantize, load_value")                  \
    SIMMER_ASM_PURGE("accumulate_position, accumulate_row, accumulate_column")                         \
    SIMMER_ASM_PURGE("for_each_position, requantize_position, store_position"))

/* clang-format on */

#endif
#endif
