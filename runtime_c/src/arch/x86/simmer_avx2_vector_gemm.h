/* The vector GEMM microkernel for AVX2, which computes one group of simmer_vector_gemm, four pixels and four
 * filters at a time.
 *
 * VPMADDUBSW takes one unsigned operand, so the sign of each value is moved to the weight. That is exact,
 * and the 16-bit sums cannot saturate, because no weight is -128. */
#ifndef SIMMER_AVX2_VECTOR_GEMM_H
#define SIMMER_AVX2_VECTOR_GEMM_H

#include "simmer_vector_gemm_params.h"

#ifdef SIMMER_AVX2
#define SIMMER_HAS_VECTOR_GEMM_GROUP

#include <immintrin.h>
#include <string.h>

static inline __m256i simmer_avx2_broadcast(const int8_t *bytes)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(const void *)bytes));
}

static inline __m256i simmer_avx2_dot(__m256i sums, __m256i values, const int8_t *weights)
{
    const __m256i signs =
        _mm256_sign_epi8(_mm256_loadu_si256((const __m256i *)(const void *)weights), values);
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
    return _mm256_dpbusd_epi32(sums, _mm256_abs_epi8(values), signs);
#else
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(values), signs);
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#endif
}

/* Applies simmer_rounding_doubling_high_mul to each lane. */
static inline __m256i simmer_avx2_rounding_doubling_high_mul(__m256i a, __m256i b)
{
    const __m256i half = _mm256_set1_epi64x(1 << 30);
    const __m256i even = _mm256_add_epi64(_mm256_mul_epi32(a, b), half);
    const __m256i odd =
        _mm256_add_epi64(_mm256_mul_epi32(_mm256_srli_epi64(a, 32), _mm256_srli_epi64(b, 32)), half);
    return _mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_slli_epi64(odd, 1), 0xAA);
}

/* Requantizes two pixels. `sums` holds filters 0 and 1, then filters 2 and 3, of the first pixel, followed
 * by those of the second. */
static inline __m256i simmer_avx2_requantize(const simmer_vector_gemm_params *params, const int8_t *header,
                                             const __m256i sums[4])
{
    const __m256i mixed =
        _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]), _mm256_hadd_epi32(sums[2], sums[3]));
    __m256i values = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    values = simmer_avx2_rounding_doubling_high_mul(
        _mm256_add_epi32(values, simmer_avx2_broadcast(header + 32)), simmer_avx2_broadcast(header));
    values = _mm256_sub_epi32(
        values, _mm256_and_si256(_mm256_srli_epi32(values, 31), _mm256_set1_epi32(params->nudge)));
    values = simmer_avx2_rounding_doubling_high_mul(values, simmer_avx2_broadcast(header + 16));
    values =
        _mm256_adds_epi16(_mm256_packs_epi32(values, values), _mm256_set1_epi16((int16_t)params->zero_point));
    values =
        _mm256_max_epi8(_mm256_packs_epi16(values, values), _mm256_set1_epi8((char)params->activation_min));
    return _mm256_min_epi8(values, _mm256_set1_epi8((char)params->activation_max));
}

/* Computes all filters for `pixel_count` pixels, which must be the constant 1 or 4. */
static inline __attribute__((always_inline)) void
simmer_avx2_compute_tile(const simmer_vector_gemm_params *params, const int8_t *patches, int8_t *output,
                         size_t pixel_count, const int8_t *packed_weights)
{
    for (size_t block = 0; block < params->filter_block_count; block++) {
        const int8_t *header = packed_weights;
        __m256i sums[8];
        memset(sums, 0, sizeof sums);
        packed_weights += 4 * SIMMER_VECTOR_GEMM_HEADER_WORDS;
        for (size_t k_block = 0; k_block < params->k_block_count; k_block++, packed_weights += 64) {
#pragma GCC unroll 4
            for (size_t pixel = 0; pixel < pixel_count; pixel++) {
                const __m256i values =
                    simmer_avx2_broadcast(patches + pixel * params->patch_stride + 16 * k_block);
                sums[2 * pixel] = simmer_avx2_dot(sums[2 * pixel], values, packed_weights);
                sums[2 * pixel + 1] = simmer_avx2_dot(sums[2 * pixel + 1], values, packed_weights + 32);
            }
        }
#pragma GCC unroll 2
        for (size_t pixel = 0; pixel < pixel_count; pixel += 2) {
            const __m256i both = simmer_avx2_requantize(params, header, sums + 2 * pixel);
            const int32_t results[2] = {_mm256_extract_epi32(both, 0), _mm256_extract_epi32(both, 4)};
            memcpy(output + pixel * params->output_stride + 4 * block, &results[0], 4);
            if (pixel_count > 1) {
                memcpy(output + (pixel + 1) * params->output_stride + 4 * block, &results[1], 4);
            }
        }
    }
}

static inline void simmer_vector_gemm_group(const simmer_vector_gemm_params *shared_params,
                                            const int8_t *patches, int8_t *output, uint32_t pixel_count,
                                            const int8_t *packed_weights)
{
    /* The compiler knows that no output store aliases this copy. */
    const simmer_vector_gemm_params params = *shared_params;
    for (size_t pixel = 0; pixel < pixel_count;) {
        const int8_t *const patch = patches + pixel * params.patch_stride;
        int8_t *const result = output + pixel * params.output_stride;
        /* A tile reads its patches again for each block, after it has stored the previous block. The output
         * of a pixel may overlap the patches of earlier pixels, so a tile of four needs the two ranges to be
         * disjoint. */
        const uintptr_t source = (uintptr_t)patch;
        const uintptr_t target = (uintptr_t)result;
        const int is_disjoint =
            target + 4 * params.output_stride <= source || source + 4 * params.patch_stride <= target;
        if (pixel + 4 <= pixel_count && is_disjoint) {
            simmer_avx2_compute_tile(&params, patch, result, 4, packed_weights);
            pixel += 4;
        } else {
            simmer_avx2_compute_tile(&params, patch, result, 1, packed_weights);
            pixel += 1;
        }
    }
}

#endif
#endif
