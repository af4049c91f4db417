/* Convolution microkernels for Cortex-M0+. simmer_scalar_loops.h specifies what they compute.
 *
 * Only r0 to r7 can multiply, but ADD also reaches the high registers, so those hold the accumulators. Only
 * the innermost loops are assembly. */
#ifndef SIMMER_THUMB1_H
#define SIMMER_THUMB1_H

#include "simmer_assembly.h"
#include "simmer_microkernel.h"
#include "simmer_scalar.h"

#if defined(SIMMER_THUMB1) && !defined(SIMMER_HAS_CONV_ASSEMBLY)
#define SIMMER_HAS_CONV_ASSEMBLY

/* Implements simmer_im2col_loop around the assembly function `dot`. With two lanes, two positions share each
 * multiplication, as simmer_thumb2.h explains. Then `dot` writes the four sums of the products' upper halves,
 * followed by the four sums of the full products. */
SIMMER_ALWAYS_INLINE void
simmer_thumb1_im2col(const simmer_aliased_i16 *im2col_buffer, const int8_t *packed_weights, int8_t *output,
                     int32_t count, int32_t output_stride, int32_t lane_count, int32_t k_block_count,
                     int32_t im2col_stride, int is_signed,
                     void (*dot)(const void *, const int8_t *, const void *, uint32_t *))
{
    simmer_aliased_u32 *packed_values =
        (simmer_aliased_u32 *)(uintptr_t)im2col_buffer - (lane_count - 1) * 2 * k_block_count;
    for (int32_t position = 0; position < count; position += lane_count) {
        const simmer_aliased_i16 *values = im2col_buffer + position * (im2col_stride / 2);
        for (int32_t i = 0; lane_count == 2 && i < 2 * k_block_count; i++) {
            packed_values[i] =
                (uint32_t)values[i] + ((uint32_t)values[i + im2col_stride / 2] << 16) + 0x00810081u;
        }
        const int32_t second_lane_offset = position + 1 < count ? output_stride : 0;
        const int8_t *block = packed_weights;
        uint32_t channel_offset;
        do {
            const simmer_folded_requant_params *requant =
                (const simmer_folded_requant_params *)(const void *)(block + 8 * k_block_count);
            uint32_t sums[8];
            if (lane_count == 2) {
                dot(packed_values, block, im2col_buffer, sums);
            } else {
                dot(values, block, values + 2 * k_block_count, sums + 4);
            }
            channel_offset = requant[3].shift >> 8 & 0xFFFu;
            int8_t *target = output + position * output_stride + channel_offset;
            for (const uint32_t *sum = sums; sum != sums + 4; sum++, requant++, target++) {
                const uint32_t upper = lane_count == 2 ? sum[0] + (requant->shift >> 20) : 0;
                if (lane_count == 2) {
                    target[second_lane_offset] = simmer_requantize_folded(2 * upper, requant, is_signed);
                }
                target[0] = simmer_requantize_folded(2 * (sum[4] - (upper << 16)), requant, is_signed);
            }
            block = (const int8_t *)requant;
        } while (channel_offset);
    }
}

/* clang-format off */

/* Accumulates one K block: the values in r2 and r3 times two weights of each of four filters. The including
 * code defines `accumulate`, which takes the weight in r5. */
#define SIMMER_THUMB1_K_BLOCK                                                                       \
    ".macro accumulate_two_filters even, odd, upper_even, upper_odd\n"                              \
    "    ldm r1!, {r4}\n"                                                                           \
    "    sxtb r5, r4\n"                                                                             \
    "    accumulate r2, \\even, \\upper_even\n"                                                     \
    "    sxth r5, r4\n"                                                                             \
    "    asrs r5, r5, #8\n"                                                                         \
    "    accumulate r2, \\odd, \\upper_odd\n"                                                       \
    "    lsls r5, r4, #8\n"                                                                         \
    "    asrs r5, r5, #24\n"                                                                        \
    "    accumulate r3, \\even, \\upper_even\n"                                                     \
    "    asrs r5, r4, #24\n"                                                                        \
    "    accumulate r3, \\odd, \\upper_odd\n"                                                       \
    ".endm\n"                                                                                       \
    "    accumulate_two_filters r8, r9, r6, r7\n"                                                   \
    "    accumulate_two_filters r10, r11, r12, lr\n"                                                \
    SIMMER_ASM_PURGE("accumulate_two_filters, accumulate")

/* The dot products of one position with four filters.
 *
 *   r0  values        r1  weights       r2 r3  two values    r4  four weights    r5  one weight
 *   r6  values end    r7  sums          r8 to r11  accumulators of filters 0 to 3
 */
#define SIMMER_THUMB1_SINGLE                                                                        \
    ".macro accumulate value, sum, upper\n"                                                         \
    "    muls r5, \\value, r5\n"                                                                    \
    "    add \\sum, r5\n"                                                                           \
    ".endm\n"                                                                                       \
    "    mov r6, r2\n"                                                                              \
    "    mov r7, r3\n"                                                                              \
    "1:\n"                                                                                          \
    "    ldm r0!, {r3}\n"                                                                           \
    "    sxth r2, r3\n"                                                                             \
    "    asrs r3, r3, #16\n"                                                                        \
    SIMMER_THUMB1_K_BLOCK                                                                           \
    "    cmp r0, r6\n"                                                                              \
    "    bne 1b\n"                                                                                  \
    "    mov r3, r7\n"

/* The dot products of two positions, whose values are packed in one word, with four filters.
 *
 *   r0  values        r1  weights       r2 r3  two packed values    r4  four weights    r5  one weight
 *   r8 to r11  accumulators of the full products     r6 r7 r12 lr  accumulators of their upper halves
 */
#define SIMMER_THUMB1_OFFSET_INPUT                                                                  \
    ".set .Lsp_values_end, 0\n"                                                                     \
    ".macro accumulate value, sum, upper\n"                                                         \
    "    muls r5, \\value, r5\n"                                                                    \
    "    add \\sum, r5\n"                                                                           \
    "    asrs r5, r5, #16\n"                                                                        \
    "    add \\upper, r5\n"                                                                         \
    ".endm\n"                                                                                       \
    "    push {r2, r3}\n"                                      /* values end, sums */               \
    "    movs r6, #0\n"                                                                             \
    "    mov r12, r6\n"                                                                             \
    "    mov lr, r6\n"                                                                              \
    "1:\n"                                                                                          \
    "    ldm r0!, {r2, r3}\n"                                                                       \
    SIMMER_THUMB1_K_BLOCK                                                                           \
    "    ldr r5, [sp, #.Lsp_values_end]\n"                                                          \
    "    cmp r0, r5\n"                                                                              \
    "    bne 1b\n"                                                                                  \
    "    pop {r2, r3}\n"                                                                            \
    "    stm r3!, {r6, r7}\n"                                                                       \
    "    mov r6, r12\n"                                                                             \
    "    mov r7, lr\n"                                                                              \
    "    stm r3!, {r6, r7}\n"

/* Runs `body` with r7 to r11 cleared, then stores r8 to r11 at the address that `body` leaves in r3. */
#define SIMMER_THUMB1_IM2COL(body, name, lane_count, k_block_count, peeled_count, iteration_count,  \
                             im2col_stride, layout, is_signed)                                      \
    SIMMER_ASM_FUNCTION(void, name##_dot,                                                           \
        (const void *values, const int8_t *weights, const void *values_end, uint32_t *sums),        \
    "    push {r4-r7, lr}\n"                                                                        \
    "    mov r4, r8\n"                                                                              \
    "    mov r5, r9\n"                                                                              \
    "    mov r6, r10\n"                                                                             \
    "    mov r7, r11\n"                                                                             \
    "    push {r4-r7}\n"                                                                            \
    "    movs r7, #0\n"                                                                             \
    "    mov r8, r7\n"                                                                              \
    "    mov r9, r7\n"                                                                              \
    "    mov r10, r7\n"                                                                             \
    "    mov r11, r7\n"                                                                             \
    body                                                                                            \
    "    mov r4, r8\n"                                                                              \
    "    mov r5, r9\n"                                                                              \
    "    mov r6, r10\n"                                                                             \
    "    mov r7, r11\n"                                                                             \
    "    stm r3!, {r4-r7}\n"                                                                        \
    "    pop {r4-r7}\n"                                                                             \
    "    mov r8, r4\n"                                                                              \
    "    mov r9, r5\n"                                                                              \
    "    mov r10, r6\n"                                                                             \
    "    mov r11, r7\n"                                                                             \
    "    pop {r4-r7, pc}\n")                                                                        \
    static void name SIMMER_IM2COL_PARAMETERS                                                       \
    {                                                                                               \
        simmer_thumb1_im2col(im2col_buffer, packed_weights, output, count, output_stride,           \
                             lane_count, k_block_count, im2col_stride, is_signed, name##_dot);      \
    }

#define SIMMER_IM2COL_SINGLE(...) SIMMER_THUMB1_IM2COL(SIMMER_THUMB1_SINGLE, __VA_ARGS__)
#define SIMMER_IM2COL_OFFSET_INPUT(...) SIMMER_THUMB1_IM2COL(SIMMER_THUMB1_OFFSET_INPUT, __VA_ARGS__)

/* Implements simmer_winograd_loop. The assembly computes one tile of one record.
 *
 *   r0  inputs        r1  weights       r2 r3  two inputs     r4 r5  two weights, then their products
 *   r8  weights end   r9  bytes between the inputs of K blocks
 *   r6 r7 r12 lr  accumulators of filters 0 to 3
 */
#define SIMMER_WINOGRAD(name, k_block_count, peeled_count, iteration_count, point_count,                \
                        phase_point_count)                                                              \
    SIMMER_ASM_FUNCTION(void, name##_tile,                                                              \
        (const simmer_aliased_u32 *inputs, const simmer_aliased_u32 *weights,                           \
         const simmer_aliased_u32 *weights_end, simmer_aliased_u32 *sums),                              \
    SIMMER_ASM_SET(".Ltile_bytes", 4 * point_count)                                                     \
    SIMMER_ASM_SET(".Lfilter_bytes", 4 * phase_point_count)                                             \
    ".set .Lsp_points_end, 0\n"                                /* r1 after the last point */            \
    ".macro accumulate sum, offset\n"                                                                   \
    "    ldr r4, [r1, #\\offset]\n"                                                                     \
    "    sxth r5, r4\n"                                                                                 \
    "    asrs r4, r4, #16\n"                                                                            \
    "    muls r5, r2, r5\n"                                                                             \
    "    muls r4, r3, r4\n"                                                                             \
    "    add \\sum, r5\n"                                                                               \
    "    add \\sum, r4\n"                                                                               \
    ".endm\n"                                                                                           \
    "    push {r4-r7, lr}\n"                                                                            \
    "    mov r4, r8\n"                                                                                  \
    "    mov r5, r9\n"                                                                                  \
    "    push {r4, r5}\n"                                                                               \
    "    mov r8, r2\n"                                                                                  \
    "    movs r4, #.Ltile_bytes\n"                                                                      \
    "    lsls r4, r4, #1\n"                                                                             \
    "    mov r9, r4\n"                                                                                  \
    "    mov r2, r1\n"                                                                                  \
    "    adds r2, #.Lfilter_bytes\n"                                                                    \
    "    push {r2}\n"                                                                                   \
    /* This loop runs once for each point. */                                                           \
    "1:\n"                                                                                              \
    "    push {r0, r1, r3}\n"                                  /* inputs, weights, sums */              \
    "    movs r6, #0\n"                                                                                 \
    "    movs r7, #0\n"                                                                                 \
    "    mov r12, r6\n"                                                                                 \
    "    mov lr, r6\n"                                                                                  \
    /* This loop runs once for each K block. */                                                         \
    "2:\n"                                                                                              \
    "    ldr r3, [r0]\n"                                                                                \
    "    add r0, r9\n"                                                                                  \
    "    sxth r2, r3\n"                                                                                 \
    "    asrs r3, r3, #16\n"                                                                            \
    "    accumulate r6, 0\n"                                                                            \
    "    accumulate r7, .Lfilter_bytes\n"                                                               \
    "    adds r1, #2 * .Lfilter_bytes\n"                                                                \
    "    accumulate r12, 0\n"                                                                           \
    "    accumulate lr, .Lfilter_bytes\n"                                                               \
    "    adds r1, #2 * .Lfilter_bytes\n"                                                                \
    "    cmp r1, r8\n"                                                                                  \
    "    blo 2b\n"                                                                                      \
    "    pop {r0, r1, r3}\n"                                                                            \
    "    mov r2, r3\n"                                                                                  \
    "    .irp sum, r6, r7, r12, lr\n"                                                                   \
    "        mov r4, \\sum\n"                                                                           \
    "        str r4, [r2]\n"                                                                            \
    "        adds r2, #.Ltile_bytes\n"                                                                  \
    "    .endr\n"                                                                                       \
    "    adds r0, #4\n"                                                                                 \
    "    adds r1, #4\n"                                                                                 \
    "    adds r3, #4\n"                                                                                 \
    "    ldr r2, [sp, #.Lsp_points_end]\n"                                                              \
    "    cmp r1, r2\n"                                                                                  \
    "    bne 1b\n"                                                                                      \
    "    pop {r2, r4, r5}\n"                                                                            \
    "    mov r8, r4\n"                                                                                  \
    "    mov r9, r5\n"                                                                                  \
    "    pop {r4-r7, pc}\n"                                                                             \
    ".purgem accumulate\n")                                                                             \
    static void name(simmer_aliased_u32 *records, const simmer_aliased_u32 *weights, int32_t count)     \
    {                                                                                                   \
        for (int32_t tile = 0; tile < 2 * count; tile++) {                                              \
            simmer_aliased_u32 *record = records + (tile >> 1) * (8 + 2 * k_block_count) * point_count; \
            name##_tile(record + (8 + (tile & 1)) * point_count, weights,                               \
                        weights + 4 * k_block_count * phase_point_count,                                \
                        record + 4 * (tile & 1) * point_count);                                         \
        }                                                                                               \
    }

/* Implements simmer_depthwise_sum_row.
 *
 *   r0  values        r1  weights       r2 to r4  byte offsets of the values of positions 0 to 2
 *   r5  one weight    r6  one product   r7 r12 lr  accumulators of positions 0 to 2
 */
#define SIMMER_THUMB1_DEPTHWISE                                                                     \
    ".set .Lsp_even_row, 0\n"                                                                       \
    ".set .Lsp_odd_row, 4\n"                                                                        \
    ".set .Lsp_weights, 8\n"                                                                        \
    ".set .Lsp_sums, 12\n"                                                                          \
    ".set .Lframe_bytes, 16\n"                                                                      \
    "    push {r4-r7, lr}\n"                                                                        \
    "    push {r0-r3}\n"                                                                            \
    "    movs r2, #0\n"                                                                             \
    "    movs r3, #16 * .Lstride_x\n"                                                               \
    "    lsls r4, r3, #1\n"                                                                         \
    "    movs r7, #0\n"                                                                             \
    "    mov r12, r7\n"                                                                             \
    "    mov lr, r7\n"                                                                              \
    ".set .Lkernel_y, 0\n"                                                                          \
    "    .rept .Lkernel_height\n"                                                                   \
    "        .if .Lkernel_y & 1\n"                                                                  \
    "            ldr r0, [sp, #.Lsp_odd_row]\n"                                                     \
    "        .else\n"                                                                               \
    "            ldr r0, [sp, #.Lsp_even_row]\n"                                                    \
    "        .endif\n"                                                                              \
    "        movs r5, #.Lkernel_y / 2 * .Lrow_pair_stride / 16\n"                                   \
    "        lsls r5, r5, #4\n"                                                                     \
    "        add r0, r5\n"                                                                          \
    "        ldr r1, [sp, #.Lsp_weights]\n"                                                         \
    "        .if .Lkernel_y < 2 * .Lfull_pair_count\n"                                              \
    "            adds r1, #16 * (.Lkernel_y / 2) + 2 * (.Lkernel_y & 1)\n"                          \
    "        .else\n"                                                                               \
    "            adds r1, #16 * .Lcolumn_words - 14\n"                                              \
    "        .endif\n"                                                                              \
    "        .rept .Lkernel_width\n"                                                                \
    "            ldrsh r5, [r1, r2]\n"                                                              \
    "            ldrsh r6, [r0, r2]\n"                                                              \
    "            muls r6, r5, r6\n"                                                                 \
    "            add r7, r6\n"                                                                      \
    "            .if .Lpatch_width > 1\n"                                                           \
    "                ldrsh r6, [r0, r3]\n"                                                          \
    "                muls r6, r5, r6\n"                                                             \
    "                add r12, r6\n"                                                                 \
    "            .endif\n"                                                                          \
    "            .if .Lpatch_width > 2\n"                                                           \
    "                ldrsh r6, [r0, r4]\n"                                                          \
    "                muls r6, r5, r6\n"                                                             \
    "                add lr, r6\n"                                                                  \
    "            .endif\n"                                                                          \
    "            adds r0, #16\n"                                                                    \
    "            adds r1, #16 * .Lcolumn_words\n"                                                   \
    "        .endr\n"                                                                               \
    "        .set .Lkernel_y, .Lkernel_y + 1\n"                                                     \
    "    .endr\n"                                                                                   \
    "    ldr r0, [sp, #.Lsp_sums]\n"                                                                \
    "    mov r1, r7\n"                                                                              \
    "    mov r2, r12\n"                                                                             \
    "    mov r3, lr\n"                                                                              \
    "    stm r0!, {r1-r3}\n"                                                                        \
    "    add sp, #.Lframe_bytes\n"                                                                  \
    "    pop {r4-r7, pc}\n"

#define SIMMER_DEPTHWISE(name, kernel_height, kernel_width, stride_y, stride_x, patch_width,        \
                         row_pair_stride, ...)                                                      \
    SIMMER_ASM_FUNCTION(void, name##_sums,                                                          \
        (const simmer_aliased_i16 *even_row, const simmer_aliased_i16 *odd_row,                     \
         const simmer_aliased_i16 *weights, uint32_t *sums),                                        \
    SIMMER_ASM_SET_DEPTHWISE_SHAPE(kernel_height, kernel_width, stride_y, stride_x, patch_width,    \
                                   row_pair_stride)                                                 \
    SIMMER_THUMB1_DEPTHWISE)                                                                        \
    SIMMER_SCALAR_DEPTHWISE(name##_sums, name, kernel_height, kernel_width, stride_y, stride_x,     \
                            patch_width, row_pair_stride, __VA_ARGS__)

/* clang-format on */

#endif
#endif
