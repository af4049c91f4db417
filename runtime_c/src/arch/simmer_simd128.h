/* The two most expensive loops of simmer_scalar_loops.h, in the compiler's generic 128-bit vectors. They
 * speed up the evaluation of Cortex-M firmware on the host, where the weights are packed as they are for
 * the board. */
#ifndef SIMMER_SIMD128_H
#define SIMMER_SIMD128_H

#include "simmer_microkernel.h"
#include "simmer_neon_pairs.h"

#if defined(SIMMER_SSE2) || defined(SIMMER_HAS_NEON_PAIRWISE_ADD)

#include <string.h>

typedef int16_t simmer_i16x8_vector __attribute__((vector_size(16)));
typedef uint32_t simmer_u32x4_vector __attribute__((vector_size(16)));
typedef uint64_t simmer_u64x2_vector __attribute__((vector_size(16)));

#ifdef SIMMER_SSE2
#include <emmintrin.h>

/* Returns the sums of adjacent pairs of products. */
SIMMER_ALWAYS_INLINE simmer_u32x4_vector simmer_multiply_add_pairs(simmer_i16x8_vector a,
                                                                   simmer_i16x8_vector b)
{
    return (simmer_u32x4_vector)_mm_madd_epi16((__m128i)a, (__m128i)b);
}
#else

SIMMER_ALWAYS_INLINE simmer_u32x4_vector simmer_multiply_add_pairs(simmer_i16x8_vector a,
                                                                   simmer_i16x8_vector b)
{
    const int16x8_t left = (int16x8_t)a;
    const int16x8_t right = (int16x8_t)b;
    return (simmer_u32x4_vector)simmer_neon_add_pairs(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                                                      vmull_s16(vget_high_s16(left), vget_high_s16(right)));
}
#endif

/* Loads `byte_count` bytes (4, 8 or 16) from any address, and fills the remaining lanes with zeros. */
SIMMER_ALWAYS_INLINE simmer_i16x8_vector simmer_load_i16x8(const void *address, size_t bytes)
{
    uint64_t first = 0;
    memcpy(&first, address, bytes < 8 ? bytes : 8);
    simmer_u64x2_vector longs = {first, 0};
    if (bytes == sizeof longs) {
        memcpy(&longs, address, sizeof longs);
    }
    return (simmer_i16x8_vector)longs;
}

/* Accumulates one or two K blocks. sums[0] holds filters 0, 2, 0, 2 and sums[1] holds filters 1, 3, 1, 3. */
SIMMER_ALWAYS_INLINE void simmer_simd128_accumulate(simmer_u32x4_vector sums[2],
                                                    const simmer_aliased_i16 *values, const int8_t *weights,
                                                    size_t k_block_count, int layout)
{
    const simmer_i16x8_vector bytes = simmer_load_i16x8(weights, 8 * k_block_count);
    const simmer_i16x8_vector even = ((bytes & 0xFF) ^ 0x80) - 0x80;
    const simmer_i16x8_vector odd =
        layout == SIMMER_WEIGHTS_INTERLEAVED ? (bytes >> 8) - (even >> 15) : bytes >> 8;
    const simmer_u32x4_vector words = (simmer_u32x4_vector)simmer_load_i16x8(values, 4 * k_block_count);
    const simmer_u32x4_vector doubled = {words[0], words[0], words[1], words[1]};
    const int16_t input_offset = layout == SIMMER_WEIGHTS_OFFSET_INPUT ? 129 : 0;
    const simmer_i16x8_vector pairs = (simmer_i16x8_vector)doubled + input_offset;
    sums[0] += simmer_multiply_add_pairs(pairs, even);
    sums[1] += simmer_multiply_add_pairs(pairs, odd);
}

#define SIMMER_HAS_DOT_FOUR
SIMMER_ALWAYS_INLINE void simmer_dot_four(uint32_t sums[4], const simmer_aliased_i16 *values,
                                          const int8_t *weights, int32_t k_block_count, int layout)
{
    simmer_u32x4_vector lanes[2] = {{0}};
    for (const simmer_aliased_i16 *end = values + 2 * (k_block_count & ~1); values != end;
         values += 4, weights += 16) {
        simmer_simd128_accumulate(lanes, values, weights, 2, layout);
    }
    if (k_block_count & 1) {
        simmer_simd128_accumulate(lanes, values, weights, 1, layout);
    }
    sums[0] += lanes[0][0] + lanes[0][2];
    sums[1] += lanes[1][0] + lanes[1][2];
    sums[2] += lanes[0][1] + lanes[0][3];
    sums[3] += lanes[1][1] + lanes[1][3];
}

/* Implements simmer_winograd_loop for four points of one record. */
SIMMER_ALWAYS_INLINE void simmer_simd128_multiply_points(simmer_aliased_u32 *record,
                                                         const simmer_aliased_u32 *weights,
                                                         int32_t k_block_count, int32_t point_count,
                                                         int32_t phase_point_count)
{
    simmer_u32x4_vector sums[8] = {{0}};
    for (int32_t k_block = 0; k_block < k_block_count; k_block++) {
        const simmer_aliased_u32 *inputs = record + (8 + 2 * k_block) * point_count;
        const simmer_i16x8_vector first = simmer_load_i16x8(inputs, 16);
        const simmer_i16x8_vector second = simmer_load_i16x8(inputs + point_count, 16);
        _Pragma("GCC unroll 4")
        for (int32_t filter = 0; filter < 4; filter++) {
            const simmer_i16x8_vector taps =
                simmer_load_i16x8(weights + (4 * k_block + filter) * phase_point_count, 16);
            sums[filter] += simmer_multiply_add_pairs(first, taps);
            sums[4 + filter] += simmer_multiply_add_pairs(second, taps);
        }
    }
    _Pragma("GCC unroll 8")
    for (int32_t i = 0; i < 8; i++) {
        memcpy(record + i * point_count, &sums[i], 16);
    }
}

#define SIMMER_WINOGRAD(name, k_block_count, peeled_count, iteration_count, point_count, phase_point_count) \
    static void name(simmer_aliased_u32 *records, const simmer_aliased_u32 *weights, int32_t count)         \
    {                                                                                                       \
        for (int32_t record = 0; record < count; record++) {                                                \
            for (int32_t point = 0; point < phase_point_count; point += 4) {                                \
                simmer_simd128_multiply_points(                                                             \
                    records + record * (8 + 2 * k_block_count) * point_count + point, weights + point,      \
                    k_block_count, point_count, phase_point_count);                                         \
            }                                                                                               \
        }                                                                                                   \
    }

#endif
#endif
