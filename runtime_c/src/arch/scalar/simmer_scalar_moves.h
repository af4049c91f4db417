/* Copies and pools pixels in portable C. Compilers vectorize the loops of 16 iterations. */
#ifndef SIMMER_SCALAR_MOVES_H
#define SIMMER_SCALAR_MOVES_H

#include "simmer_vector_gemm_params.h"

#ifndef SIMMER_HAS_PIXEL_MOVES

static inline void simmer_copy_bytes(int8_t *__restrict target, const int8_t *__restrict source,
                                     uint32_t byte_count, int8_t input_xor_mask)
{
    for (uint32_t i = 0; i < byte_count; i++) {
        target[i] = (int8_t)(source[i] ^ input_xor_mask);
    }
}

/* Copies `pixel_count` pixels of `byte_count` bytes each, XORed with `input_xor_mask`. The 16-byte vectors
 * of one pixel are stored `vector_stride` bytes apart. */
static inline void simmer_copy_pixels(int8_t *target, uint32_t target_stride, uint32_t vector_stride,
                                      const int8_t *source, uint32_t source_stride, uint32_t byte_count,
                                      uint32_t pixel_count, int8_t input_xor_mask)
{
    for (; byte_count >= 16; byte_count -= 16, source += 16, target += byte_count ? vector_stride : 0) {
        for (uint32_t pixel = 0; pixel < pixel_count; pixel++) {
            simmer_copy_bytes(target + pixel * target_stride, source + pixel * source_stride, 16,
                              input_xor_mask);
        }
    }
    if (byte_count >= 8) {
        for (uint32_t pixel = 0; pixel < pixel_count; pixel++) {
            simmer_copy_bytes(target + pixel * target_stride, source + pixel * source_stride, 8,
                              input_xor_mask);
        }
        byte_count -= 8;
        source += 8;
        target += 8;
    }
    for (; byte_count; byte_count--, source++, target++) {
        for (uint32_t pixel = 0; pixel < pixel_count; pixel++) {
            target[pixel * target_stride] = (int8_t)(source[pixel * source_stride] ^ input_xor_mask);
        }
    }
}

static inline void simmer_pool_bytes(int8_t *__restrict target, const int8_t *upper, const int8_t *lower,
                                     uint32_t stride, uint32_t byte_count)
{
    const int8_t *upper_right = upper + stride;
    const int8_t *lower_right = lower + stride;
    for (uint32_t i = 0; i < byte_count; i++) {
        const int8_t left = upper[i] > lower[i] ? upper[i] : lower[i];
        const int8_t right = upper_right[i] > lower_right[i] ? upper_right[i] : lower_right[i];
        target[i] = left > right ? left : right;
    }
}

/* Writes `pixel_count` pixels of `byte_count` bytes each. Each is the maximum of 2 x 2 pixels, which are
 * `stride` bytes apart in the rows `upper` and `lower`. */
static inline void simmer_pool_pixels(int8_t *target, const int8_t *upper, const int8_t *lower,
                                      uint32_t stride, uint32_t byte_count, uint32_t pixel_count)
{
    for (; pixel_count; pixel_count--, target += byte_count, upper += 2 * stride, lower += 2 * stride) {
        uint32_t done = 0;
        for (; done + 16 <= byte_count; done += 16) {
            simmer_pool_bytes(target + done, upper + done, lower + done, stride, 16);
        }
        simmer_pool_bytes(target + done, upper + done, lower + done, stride, byte_count - done);
    }
}

#endif
#endif
