/* The vector depthwise microkernel for Helium.
 *
 * Helium has no vector-by-vector multiply-accumulate, so the 16-bit products of two taps are added first.
 * That cannot overflow, because no weight is -128. The low half of each 32-bit lane is then widened and
 * added, and the high half is added by one multiply-accumulate of the lane with 2^-16. Instructions alternate
 * between the three pipelines.
 *
 *   r0  activation max   r1  patch          r2  output         r3  pixels left      r4  weights     r5  group
 *   r6  2^15             r7  zero point     r8  nudge          r9  iterations of the K loop
 *   r10 bytes from the end of a patch to the next              r11 output stride    r12 activation min
 *   q0 to q3  accumulators of channels 0, 1, 2 and 3 of every four                  q4 to q7  products
 */
#ifndef SIMMER_HELIUM_VECTOR_DEPTHWISE_H
#define SIMMER_HELIUM_VECTOR_DEPTHWISE_H

#include "simmer_helium_fields.h"

#ifdef SIMMER_HELIUM
#define SIMMER_HAS_VECTOR_DEPTHWISE

/* clang-format off */
SIMMER_ASM_FUNCTION(void, simmer_vector_depthwise_groups,
    (const simmer_vector_gemm_params *params, const int8_t *patches, int8_t *output, uint32_t pixel_count),
    SIMMER_HELIUM_SET_FIELDS
    ".set .Lsp_params, 0\n"
    ".set .Lsp_patches, 4\n"
    ".set .Lsp_output, 8\n"
    ".set .Lsp_pixel_count, 12\n"
    ".set .Lsp_groups_left, 16\n"
    ".set .Lframe_bytes, 20\n"
    "    push {r4-r11, lr}\n"
    "    vpush {d8-d15}\n"
    "    ldrd r5, r4, [r0, #.Lfield_packed_weights]\n"        /* and group_count */
    "    push {r0-r4}\n"                                      /* the five slots */
    "    ldrd r10, r11, [r0, #.Lfield_patch_stride]\n"        /* and output_stride */
    "    ldr r9, [r0, #.Lfield_k_block_count]\n"
    "    ldrd r7, r8, [r0, #.Lfield_zero_point]\n"            /* and nudge */
    "    ldrd r12, r0, [r0, #.Lfield_activation_min]\n"       /* and activation_max */
    "    mov r6, #0x8000\n"
    "    sub r10, r10, r9, lsl #4\n"
    "    add r9, #1\n"
    "    lsr r9, #1\n"

    /* This loop runs once for each group. */
    "1:\n"
    "    vldrw.32 q1, [r5, #16]\n"
    "    vldrw.32 q2, [r5, #32]\n"
    "    vldrw.32 q3, [r5, #48]\n"
    /* This loop runs once for each pixel. The unpaired first tap enters the K loop halfway. */
    "2:\n"
    "    add r4, r5, #64\n"
    "    dls lr, r9\n"
    "    vldrb.8 q7, [r1]\n"
    "    vldrw.32 q5, [r4]\n"
    "    vmullb.s8 q6, q7, q5\n"
    "    vldrw.32 q0, [r5]\n"
    "    vmullt.s8 q4, q7, q5\n"
    "    b 4f\n"
    "3:\n"
    "    vmullb.s8 q6, q7, q5\n"
    "    vldrb.8 q4, [r1, #16]!\n"
    "    vmullt.s8 q7, q7, q5\n"
    "    vldrw.32 q5, [r4, #16]!\n"
    "    vmullb.s8 q5, q4, q5\n"
    "    vadd.i16 q6, q6, q5\n"
    "    vldrw.32 q5, [r4]\n"
    "    vmullt.s8 q4, q4, q5\n"
    "    vadd.i16 q4, q4, q7\n"
    "4:\n"
    "    vqdmlah.s32 q2, q6, r6\n"
    "    vmovlb.s16 q6, q6\n"
    "    vqdmlah.s32 q3, q4, r6\n"
    "    vadd.i32 q0, q0, q6\n"
    "    vldrb.8 q7, [r1, #16]!\n"
    "    vmovlb.s16 q4, q4\n"
    "    vldrw.32 q5, [r4, #16]!\n"
    "    vadd.i32 q1, q1, q4\n"
    "    le lr, 3b\n"
    /* The last load of the K loop read past the weights, and fetched the first multipliers. */
    "    vqrdmulh.s32 q0, q0, q5\n"
    "    vldrw.32 q4, [r4, #16]\n"
    "    vqdmlah.s32 q0, q0, r8\n"
    "    vldrw.32 q5, [r4, #64]\n"
    "    vqrdmlash.s32 q0, q4, r7\n"
    "    vldrw.32 q4, [r4, #80]\n"
    "    vqrdmulh.s32 q2, q2, q5\n"
    "    vqmovnb.s32 q0, q0\n"
    "    vqdmlah.s32 q2, q2, r8\n"
    "    vldrw.32 q5, [r4, #32]\n"
    "    vqrdmlash.s32 q2, q4, r7\n"
    "    vqmovnt.s32 q0, q2\n"
    "    vqrdmulh.s32 q1, q1, q5\n"
    "    vldrw.32 q4, [r4, #48]\n"
    "    vqdmlah.s32 q1, q1, r8\n"
    "    vldrw.32 q5, [r4, #96]\n"
    "    vqmovnb.s16 q0, q0\n"
    "    vqrdmlash.s32 q1, q4, r7\n"
    "    vqmovnb.s32 q6, q1\n"
    "    vqrdmulh.s32 q3, q3, q5\n"
    "    vdup.8 q5, r12\n"
    "    vqdmlah.s32 q3, q3, r8\n"
    "    vldrw.32 q4, [r4, #112]\n"
    "    vdup.8 q7, r0\n"
    "    vqrdmlash.s32 q3, q4, r7\n"
    "    vqmovnt.s32 q6, q3\n"
    "    vldrw.32 q1, [r5, #16]\n"
    "    vqmovnt.s16 q0, q6\n"
    "    vldrw.32 q2, [r5, #32]\n"
    "    vmax.s8 q0, q0, q5\n"
    "    vldrw.32 q3, [r5, #48]\n"
    "    vmin.s8 q0, q0, q7\n"
    "    vstrb.8 q0, [r2]\n"
    "    add r1, r10\n"
    "    add r2, r11\n"
    "    subs r3, #1\n"
    "    bne 2b\n"

    "    add r5, r4, #128\n"
    "    ldrd r4, r1, [sp, #.Lsp_params]\n"                   /* and .Lsp_patches */
    "    ldr r4, [r4, #.Lfield_group_patch_stride]\n"
    "    add r1, r4\n"
    "    ldrd r2, r3, [sp, #.Lsp_output]\n"                   /* and .Lsp_pixel_count */
    "    add r2, #16\n"
    "    strd r1, r2, [sp, #.Lsp_patches]\n"                  /* and .Lsp_output */
    "    ldr r4, [sp, #.Lsp_groups_left]\n"
    "    subs r4, #1\n"
    "    str r4, [sp, #.Lsp_groups_left]\n"
    "    bne 1b\n"
    "    add sp, #.Lframe_bytes\n"
    "    vpop {d8-d15}\n"
    "    pop {r4-r11, pc}\n")
/* clang-format on */

#endif
#endif
