/* The vector GEMM microkernel for Helium, which computes one group of simmer_vector_gemm.
 *
 * Loads, multiplications and other vector instructions each have a pipeline, and overlap only with an
 * adjacent instruction in another pipeline, so the three kinds alternate.
 *
 *   r0 r2 r4 r6  accumulators      r1 r3  outputs        r5 r7  patches       r8  weights
 *   r9  K blocks minus two         r10  filter blocks    r11  zero point      r12  nudge
 *   q0 q1  patch vectors           q2 q3  weights        q4 q5  results       q6 q7  activation min and max
 */
#ifndef SIMMER_HELIUM_VECTOR_GEMM_H
#define SIMMER_HELIUM_VECTOR_GEMM_H

#include "simmer_helium_fields.h"

#ifdef SIMMER_HELIUM
#define SIMMER_HAS_VECTOR_GEMM_GROUP

/* clang-format off */

/* The assembler unrolls `k_block_count` K blocks. With 0, the function instead loops over the K blocks of
 * `params`, of which there must be at least two. */
#define SIMMER_VECTOR_GEMM_GROUP(name, k_block_count)                                                      \
    SIMMER_ASM_FUNCTION(void, name,                                                                 \
        (const simmer_vector_gemm_params *params, const int8_t *patches, int8_t *output, uint32_t pixel_count,    \
         const int8_t *packed_weights),                                                             \
    SIMMER_ASM_SET(".Lk_block_count", k_block_count)                                                \
    SIMMER_HELIUM_SET_FIELDS                                                                        \
    ".set .Lsp_pixel_count, 8 * 8\n"                           /* the saved r3 */                   \
    ".set .Lsp_fifth_argument, .Lsp_pixel_count + 10 * 4\n"                                         \
    "    push {r3-r11, lr}\n"                                                                       \
    "    vpush {d8-d15}\n"                                                                          \
    "    ldr r8, [sp, #.Lsp_fifth_argument]\n"                                                      \
    "    ldrd r9, r10, [r0, #.Lfield_k_block_count]\n"         /* and filter_block_count */         \
    "    ldrd r11, r12, [r0, #.Lfield_zero_point]\n"           /* and nudge */                      \
    "    ldrd r4, r6, [r0, #.Lfield_activation_min]\n"         /* and activation_max */             \
    "    vdup.32 q6, r4\n"                                                                          \
    "    vdup.32 q7, r6\n"                                                                          \
    "    sub r9, #2\n"                                                                              \
    "    mov r5, r1\n"                                                                              \
    "    mov r1, r2\n"                                                                              \
    SIMMER_HELIUM_PIXEL_PAIRS                                                                       \
    SIMMER_HELIUM_LAST_PIXEL                                                                        \
    "9:\n"                                                                                          \
    "    vpop {d8-d15}\n"                                                                           \
    "    pop {r3-r11, pc}\n")

/* `run_k_block` multiplies two pixels by two filters. It expands the macros `early` and `late` between the
 * multiplications: they load the next patch vectors, or do other work where there is none to load.
 *
 * `run_k_blocks` runs all K blocks, in ascending order if .Ldirection is 1 and in descending order if it
 * is -1. */
#define SIMMER_HELIUM_K_LOOP                                                                        \
    ".macro run_k_block multiply, first_offset, early, late\n"                                      \
    "    vldrw.32 q2, [r8, #\\first_offset]!\n"                                                     \
    "    \\multiply r0, q0, q2\n"                                                                   \
    "    \\early\n"                                                                                 \
    "    \\multiply r4, q1, q2\n"                                                                   \
    "    vldrw.32 q3, [r8, #32 * .Ldirection]!\n"                                                   \
    "    \\multiply r2, q0, q3\n"                                                                   \
    "    \\late\n"                                                                                  \
    "    \\multiply r6, q1, q3\n"                                                                   \
    ".endm\n"                                                                                       \
    ".macro load_first_patch\n"                                                                     \
    "    vldrb.8 q0, [r5, #16 * .Ldirection]!\n"                                                    \
    ".endm\n"                                                                                       \
    ".macro load_second_patch\n"                                                                    \
    "    vldrb.8 q1, [r7, #16 * .Ldirection]!\n"                                                    \
    ".endm\n"                                                                                       \
    ".macro run_later_k_block late\n"                                                               \
    "    run_k_block vmlava.s8, (32 * .Ldirection), load_second_patch, \\late\n"                    \
    ".endm\n"                                                                                       \
    ".macro run_k_blocks first_offset, in_first, in_last\n"                                         \
    "    .if .Lk_block_count == 1\n"                                                                \
    "        run_k_block vmlav.s8, \\first_offset, \\in_first, \\in_last\n"                         \
    "    .else\n"                                                                                   \
    "        run_k_block vmlav.s8, \\first_offset, \\in_first, load_first_patch\n"                  \
    "        .if .Lk_block_count\n"                                                                 \
    "            .rept .Lk_block_count - 2\n"                                                       \
    "                run_later_k_block load_first_patch\n"                                          \
    "            .endr\n"                                                                           \
    "        .else\n"                                                                               \
    "            wls lr, r9, 8f\n"                                                                  \
    "7:\n"                                                                                          \
    "            run_later_k_block load_first_patch\n"                                              \
    "            le lr, 7b\n"                                                                       \
    "8:\n"                                                                                          \
    "        .endif\n"                                                                              \
    "        run_later_k_block \\in_last\n"                                                         \
    "    .endif\n"                                                                                  \
    ".endm\n"

/* Computes two pixels at a time. Filters 0 and 2 of a block ascend through the patches, then filters 3 and
 * 1 descend, so that the patch pointers need no reset and the vectors at both ends are loaded only once.
 * That leaves r8 16 bytes into the block's weights. The next block's first load adds .Lblock_offset to r8,
 * after an explicit addition if the distance exceeds the range of an immediate offset.
 *
 * The second pixel's results are stored during the next block. In the first block, that store rewrites the
 * four preceding bytes with their previous values. */
#define SIMMER_HELIUM_PIXEL_PAIRS                                                                   \
    SIMMER_HELIUM_K_LOOP                                                                            \
    ".macro store_second_pixel\n"                                                                   \
    "    vstrb.32 q5, [r3], #4\n"                                                                   \
    ".endm\n"                                                                                       \
    ".macro collect_first_even\n"                                                                   \
    "    vmov q4[2], q4[0], r0, r2\n"                                                               \
    ".endm\n"                                                                                       \
    ".macro collect_second_even\n"                                                                  \
    "    vmov q5[2], q5[0], r4, r6\n"                                                               \
    ".endm\n"                                                                                       \
    ".macro collect_first_odd\n"                                                                    \
    "    vmov q4[3], q4[1], r2, r0\n"                                                               \
    ".endm\n"                                                                                       \
    ".set .Lsp_patch_increment, 0\n"                           /* bytes to the next pair */         \
    ".set .Lsp_output_increment, 4\n"                                                               \
    ".set .Lsp_weights, 8\n"                                                                        \
    ".set .Lsp_filter_block_count, 12\n"                                                            \
    ".set .Lsp_patches_end, 16\n"                                                                   \
    ".set .Lframe_bytes, 20\n"                                                                      \
    "    .if .Lk_block_count > 0 && .Lk_block_count < 8\n"                                          \
    "        .set .Lblock_offset, 64 * .Lk_block_count + 32\n"                                      \
    "    .else\n"                                                                                   \
    "        .set .Lblock_offset, 160\n"                                                            \
    "    .endif\n"                                                                                  \
    "    bics lr, r3, #1\n"                                                                         \
    "    beq 3f\n"                                                                                  \
    "    ldrd r2, r4, [r0, #.Lfield_patch_stride]\n"           /* and output_stride */              \
    "    add r7, r5, r2\n"                                                                          \
    "    add r3, r1, r4\n"                                                                          \
    "    sub r3, #4\n"                                                                              \
    "    mla lr, lr, r2, r5\n"                                                                      \
    "    lsl r2, #1\n"                                                                              \
    "    lsl r4, #1\n"                                                                              \
    "    sub r4, r4, r10, lsl #2\n"                                                                 \
    "    sub r8, #.Lblock_offset - 48\n"                                                            \
    "    push {r2, r4, r8, r10, lr}\n"                         /* the five slots */                 \
    /* This loop runs once for each pair of pixels. */                                              \
    "1:\n"                                                                                          \
    "    .if .Lk_block_count\n"                                                                     \
    "        dls lr, r10\n"                                                                         \
    "    .endif\n"                                                                                  \
    "    vldrb.8 q0, [r5]\n"                                                                        \
    "    vldrb.8 q1, [r7]\n"                                                                        \
    "    vldrb.u32 q5, [r3]\n"                                                                      \
    /* This loop runs once for each block of four filters. */                                       \
    "2:\n"                                                                                          \
    ".set .Ldirection, 1\n"                                                                         \
    "    run_k_blocks .Lblock_offset, store_second_pixel, collect_first_even\n"                     \
    ".set .Ldirection, -1\n"                                                                        \
    "    run_k_blocks 16, collect_second_even, collect_first_odd\n"                                 \
    "    vldrw.32 q2, [r8, #-32]\n"                            /* biases */                         \
    "    vadd.i32 q4, q4, q2\n"                                                                     \
    "    vldrw.32 q3, [r8, #-64]\n"                            /* multipliers */                    \
    "    vqrdmulh.s32 q4, q4, q3\n"                                                                 \
    "    vmov q5[3], q5[1], r6, r4\n"                                                               \
    "    vqdmlah.s32 q4, q4, r12\n"                                                                 \
    "    vadd.i32 q5, q5, q2\n"                                                                     \
    "    vqrdmulh.s32 q5, q5, q3\n"                                                                 \
    "    vldrw.32 q2, [r8, #-48]\n"                            /* shift factors */                  \
    "    vqrdmlash.s32 q4, q2, r11\n"                                                               \
    "    vmax.s32 q4, q4, q6\n"                                                                     \
    "    vqdmlah.s32 q5, q5, r12\n"                                                                 \
    "    vmin.s32 q4, q4, q7\n"                                                                     \
    "    vqrdmlash.s32 q5, q2, r11\n"                                                               \
    "    vmax.s32 q5, q5, q6\n"                                                                     \
    "    vstrb.32 q4, [r1], #4\n"                                                                   \
    "    vmin.s32 q5, q5, q7\n"                                                                     \
    "    .if .Lk_block_count == 0 || .Lk_block_count >= 8\n"                                        \
    "        add r8, r8, r9, lsl #6\n"                                                              \
    "    .endif\n"                                                                                  \
    "    .if .Lk_block_count\n"                                                                     \
    "        le lr, 2b\n"                                                                           \
    "    .else\n"                                                                                   \
    "        subs r10, #1\n"                                                                        \
    "        bne 2b\n"                                                                              \
    "    .endif\n"                                                                                  \
    "    vstrb.32 q5, [r3]\n"                                                                       \
    "    ldrd r2, r4, [sp, #.Lsp_patch_increment]\n"           /* and .Lsp_output_increment */      \
    "    ldrd r8, r10, [sp, #.Lsp_weights]\n"                  /* and .Lsp_filter_block_count */    \
    "    ldr r6, [sp, #.Lsp_patches_end]\n"                                                         \
    "    add r5, r2\n"                                                                              \
    "    add r7, r2\n"                                                                              \
    "    add r1, r4\n"                                                                              \
    "    add r3, r4\n"                                                                              \
    "    cmp r5, r6\n"                                                                              \
    "    bne 1b\n"                                                                                  \
    "    add sp, #.Lframe_bytes\n"                                                                  \
    "    ldr r3, [sp, #.Lsp_pixel_count]\n"                                                         \
    "    lsrs r3, #1\n"                                                                             \
    "    bcc 9f\n"                                                                                  \
    "    add r8, #.Lblock_offset - 48\n"                                                            \
    SIMMER_ASM_PURGE("run_k_block, run_later_k_block, run_k_blocks, load_first_patch")              \
    SIMMER_ASM_PURGE("load_second_patch, store_second_pixel")                                       \
    SIMMER_ASM_PURGE("collect_first_even, collect_second_even, collect_first_odd")

/* Computes an unpaired last pixel, or a linear layer's only pixel, for four filters at a time. Loads limit
 * its throughput, so the first vectors of the patch stay in registers: four, or two if the K loop is not
 * unrolled.
 *
 *   r3  the block's header         r5  first vector that is not in a register      r7  patch cursor
 *   q0 q1 q3 q5  first vectors     q2  weights           q4  later vectors, then results
 */
#define SIMMER_HELIUM_LAST_PIXEL                                                                    \
    ".macro multiply_four_filters multiply, vector\n"                                               \
    "    .irp sum, r0, r2, r4, r6\n"                                                                \
    "        vldrw.32 q2, [r8], #16\n"                                                              \
    "        \\multiply \\sum, \\vector, q2\n"                                                      \
    "    .endr\n"                                                                                   \
    ".endm\n"                                                                                       \
    "3:\n"                                                                                          \
    "    vldrb.8 q0, [r5], #16\n"                                                                   \
    "    .if .Lk_block_count != 1\n"                                                                \
    "        vldrb.8 q1, [r5], #16\n"                                                               \
    "    .endif\n"                                                                                  \
    "    .if .Lk_block_count > 2\n"                                                                 \
    "        vldrb.8 q3, [r5], #16\n"                                                               \
    "    .endif\n"                                                                                  \
    "    .if .Lk_block_count > 3\n"                                                                 \
    "        vldrb.8 q5, [r5], #16\n"                                                               \
    "    .endif\n"                                                                                  \
    "    .if .Lk_block_count\n"                                                                     \
    "        dls lr, r10\n"                                                                         \
    "    .endif\n"                                                                                  \
    /* This loop runs once for each block of four filters. */                                       \
    "4:\n"                                                                                          \
    "    mov r3, r8\n"                                                                              \
    "    add r8, #48\n"                                                                             \
    "    mov r7, r5\n"                                                                              \
    "    multiply_four_filters vmlav.s8, q0\n"                                                      \
    "    .if .Lk_block_count != 1\n"                                                                \
    "        multiply_four_filters vmlava.s8, q1\n"                                                 \
    "    .endif\n"                                                                                  \
    "    .if .Lk_block_count > 2\n"                                                                 \
    "        multiply_four_filters vmlava.s8, q3\n"                                                 \
    "    .endif\n"                                                                                  \
    "    .if .Lk_block_count > 3\n"                                                                 \
    "        multiply_four_filters vmlava.s8, q5\n"                                                 \
    "        .rept .Lk_block_count - 4\n"                                                           \
    "            vldrb.8 q4, [r7], #16\n"                                                           \
    "            multiply_four_filters vmlava.s8, q4\n"                                             \
    "        .endr\n"                                                                               \
    "    .elseif .Lk_block_count == 0\n"                                                            \
    "        wls lr, r9, 6f\n"                                                                      \
    "5:\n"                                                                                          \
    "        vldrb.8 q4, [r7], #16\n"                                                               \
    "        multiply_four_filters vmlava.s8, q4\n"                                                 \
    "        le lr, 5b\n"                                                                           \
    "6:\n"                                                                                          \
    "    .endif\n"                                                                                  \
    "    vmov q4[2], q4[0], r0, r4\n"                                                               \
    "    vldrw.32 q2, [r3, #32]\n"                             /* biases */                         \
    "    vmov q4[3], q4[1], r2, r6\n"                                                               \
    "    vadd.i32 q4, q4, q2\n"                                                                     \
    "    vldrw.32 q2, [r3]\n"                                  /* multipliers */                    \
    "    vqrdmulh.s32 q4, q4, q2\n"                                                                 \
    "    vldrw.32 q2, [r3, #16]\n"                             /* shift factors */                  \
    "    vqdmlah.s32 q4, q4, r12\n"                                                                 \
    "    vqrdmlash.s32 q4, q2, r11\n"                                                               \
    "    vmax.s32 q4, q4, q6\n"                                                                     \
    "    vmin.s32 q4, q4, q7\n"                                                                     \
    "    vstrb.32 q4, [r1], #4\n"                                                                   \
    "    .if .Lk_block_count\n"                                                                     \
    "        le lr, 4b\n"                                                                           \
    "    .else\n"                                                                                   \
    "        subs r10, #1\n"                                                                        \
    "        bne 4b\n"                                                                              \
    "    .endif\n"                                                                                  \
    ".purgem multiply_four_filters\n"

/* clang-format on */

#endif
#endif
