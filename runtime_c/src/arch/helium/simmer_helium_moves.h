/* The functions of simmer_scalar_moves.h for Helium. The last vector of a pixel is predicated, so no byte
 * past the pixel is accessed.
 *
 * q0 holds the data, q1 holds the XOR mask or the second operand of VMAX, and lr is the loop counter. */
#ifndef SIMMER_HELIUM_MOVES_H
#define SIMMER_HELIUM_MOVES_H

#include "simmer_vector_gemm_params.h"

#ifdef SIMMER_HELIUM
#define SIMMER_HAS_PIXEL_MOVES

static inline void simmer_copy_pixels(int8_t *target, uint32_t target_stride, uint32_t vector_stride,
                                      const int8_t *source, uint32_t source_stride, uint32_t byte_count,
                                      uint32_t pixel_count, int8_t input_xor_mask)
{
    if (byte_count <= SIMMER_VECTOR_BYTES) {
        __asm__ volatile("   vdup.8 q1, %[input_xor_mask]\n"
                         "   vctp.8 %[byte_count]\n"
                         "   dls lr, %[pixel_count]\n"
                         "1:\n"
                         "   vpsttt\n"
                         "   vldrbt.8 q0, [%[source]]\n"
                         "   veort q0, q0, q1\n"
                         "   vstrbt.8 q0, [%[target]]\n"
                         "   add %[source], %[source_stride]\n"
                         "   add %[target], %[target_stride]\n"
                         "   le lr, 1b\n"
                         : [target] "+&r"(target), [source] "+&r"(source)
                         : [target_stride] "r"(target_stride), [source_stride] "r"(source_stride),
                           [byte_count] "r"(byte_count), [pixel_count] "r"(pixel_count),
                           [input_xor_mask] "r"(input_xor_mask)
                         : "q0", "q1", "lr", "memory");
        return;
    }
    const uint32_t vector_count = (byte_count + SIMMER_VECTOR_BYTES - 1) / SIMMER_VECTOR_BYTES;
    __asm__ volatile(
        "   vdup.8 q1, %[input_xor_mask]\n"
        "1:\n"
        "   dlstp.8 lr, %[byte_count]\n"
        "2:\n"
        "   vldrb.8 q0, [%[source]], #16\n"
        "   veor q0, q0, q1\n"
        "   vstrb.8 q0, [%[target]]\n"
        "   add %[target], %[vector_stride]\n"
        "   letp lr, 2b\n"
        "   add %[source], %[source_skip]\n"
        "   add %[target], %[target_skip]\n"
        "   subs %[pixel_count], #1\n"
        "   bne 1b\n"
        : [target] "+&r"(target), [source] "+&r"(source), [pixel_count] "+&r"(pixel_count)
        : [target_skip] "r"(target_stride - vector_count * vector_stride), [vector_stride] "r"(vector_stride),
          [source_skip] "r"(source_stride - vector_count * SIMMER_VECTOR_BYTES), [byte_count] "r"(byte_count),
          [input_xor_mask] "r"(input_xor_mask)
        : "q0", "q1", "lr", "cc", "memory");
}

static inline void simmer_pool_pixels(int8_t *target, const int8_t *upper, const int8_t *lower,
                                      uint32_t stride, uint32_t byte_count, uint32_t pixel_count)
{
    for (; pixel_count; pixel_count--, target += byte_count, upper += 2 * stride, lower += 2 * stride) {
        const int8_t *first = upper;
        const int8_t *second = upper + stride;
        const int8_t *third = lower;
        const int8_t *fourth = lower + stride;
        int8_t *next = target;
        __asm__ volatile("   dlstp.8 lr, %[byte_count]\n"
                         "1:\n"
                         "   vldrb.8 q0, [%[first]], #16\n"
                         "   vldrb.8 q1, [%[second]], #16\n"
                         "   vmax.s8 q0, q0, q1\n"
                         "   vldrb.8 q1, [%[third]], #16\n"
                         "   vmax.s8 q0, q0, q1\n"
                         "   vldrb.8 q1, [%[fourth]], #16\n"
                         "   vmax.s8 q0, q0, q1\n"
                         "   vstrb.8 q0, [%[next]], #16\n"
                         "   letp lr, 1b\n"
                         : [first] "+&r"(first), [second] "+&r"(second), [third] "+&r"(third),
                           [fourth] "+&r"(fourth), [next] "+&r"(next)
                         : [byte_count] "r"(byte_count)
                         : "q0", "q1", "lr", "memory");
    }
}

#endif
#endif
