/* The addition microkernel for Thumb-2. simmer_simd.h specifies its contract. */
#ifndef SIMMER_THUMB2_SIMD_H
#define SIMMER_THUMB2_SIMD_H

#include "simmer_assembly.h"
#include "simmer_isa.h"
#include "simmer_pool.h"

#if defined(SIMMER_THUMB2) && !defined(SIMMER_HAS_SIMD_ADD)
#define SIMMER_HAS_SIMD_ADD

/* The assembly loads these fields with LDRD. */
SIMMER_ASSERT_OFFSET(simmer_add_layer, a_weight, 0);
SIMMER_ASSERT_OFFSET(simmer_add_layer, b_weight, 4);
SIMMER_ASSERT_OFFSET(simmer_add_layer, offset, 8);
SIMMER_ASSERT_OFFSET(simmer_add_layer, fast_path_mask, 12);

/* clang-format off */

/* Defines simmer_simd_add. It is assembly because compilers run out of registers here, and separate the loads
 * and stores, which are faster when consecutive.
 *
 *   r0  output cursor   r1  output      r2  a         r3  b                 r12  end of the output
 *   r4  a_weight        r5  b_weight    r6  offset    r7  fast_path_mask
 *   r8 r9  two values of a, then their estimates      r10 lr  two values of b
 */
#define SIMMER_DEFINE_SIMD_ADD \
    SIMMER_ASM_FUNCTION(int32_t, simmer_simd_add, \
        (const simmer_add_layer *layer, int8_t *output, const int8_t *a, const int8_t *b, int32_t count), \
        SIMMER_ASM_SET(".Lfraction_bits", SIMMER_ADD_FRACTION_BITS) \
        ".set .Lsp_count, 8 * 4\n" \
        "    push {r4-r10, lr}\n" \
        "    ldr r4, [sp, #.Lsp_count]\n" \
        "    bic r4, r4, #7\n" \
        "    add r12, r1, r4\n" \
        "    cmp r1, r12\n" \
        "    beq 3f\n" \
        "    ldrd r4, r5, [r0]\n" \
        "    ldrd r6, r7, [r0, #8]\n" \
        "    mov r0, r1\n" \
        "1:\n" \
        "    .rept 4\n" \
        "        ldrsb r8, [r2], #1\n" \
        "        ldrsb r9, [r2], #1\n" \
        "        ldrsb r10, [r3], #1\n" \
        "        ldrsb lr, [r3], #1\n" \
        "        mla r8, r8, r4, r6\n" \
        "        mla r9, r9, r4, r6\n" \
        "        mla r8, r10, r5, r8\n" \
        "        mla r9, lr, r5, r9\n" \
        "        tst r8, r7\n" \
        "        beq 2f\n" \
        "        tst r9, r7\n" \
        "        beq 2f\n" \
        "        ssat r8, #8, r8, asr #.Lfraction_bits\n" \
        "        ssat r9, #8, r9, asr #.Lfraction_bits\n" \
        "        strb r8, [r0], #1\n" \
        "        strb r9, [r0], #1\n" \
        "    .endr\n" \
        "    cmp r0, r12\n" \
        "    bne 1b\n" \
        "2:\n" \
        "    subs r0, r0, r1\n" \
        "    pop {r4-r10, pc}\n" \
        "3:\n" \
        "    movs r0, #0\n" \
        "    pop {r4-r10, pc}\n")

/* clang-format on */

#endif
#endif
