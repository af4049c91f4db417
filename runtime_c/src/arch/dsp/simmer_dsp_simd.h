/* The pooling and clamping microkernels for the DSP extension. simmer_simd.h specifies their contract. */
#ifndef SIMMER_DSP_SIMD_H
#define SIMMER_DSP_SIMD_H

#include "simmer_isa.h"
#include "simmer_pool.h"

#if defined(SIMMER_DSP) && !defined(SIMMER_HAS_SIMD_POOLING)
#define SIMMER_HAS_SIMD_POOLING

/* The sum of this many int8 values fits a halfword. */
#define SIMMER_MAX_HALFWORD_TERMS 256

static inline uint32_t simmer_dsp_max_s8x4(uint32_t a, uint32_t b)
{
    uint32_t maximum;
    __asm__("ssub8 %0, %1, %2\n"
            "sel %0, %1, %2"
            : "=&r"(maximum)
            : "r"(a), "r"(b)
            : "cc");
    return maximum;
}

static inline int32_t simmer_simd_max(int8_t *output, const int8_t *start, const simmer_vectors *vectors)
{
    const int32_t words = vectors->channels / 4;
    const int32_t stride = vectors->stride;
    const int8_t *other = vectors->first;

    for (int32_t remaining = vectors->count; remaining > 0; remaining--, other += stride, start = output) {
        const simmer_unaligned_u32 *a = (const simmer_unaligned_u32 *)start;
        const simmer_unaligned_u32 *b = (const simmer_unaligned_u32 *)other;
        simmer_unaligned_u32 *target = (simmer_unaligned_u32 *)output;
        simmer_unaligned_u32 *const end = target + words;

        if (words & 1) {
            *target++ = simmer_dsp_max_s8x4(*a++, *b++);
        }
        for (; target != end; target += 2, a += 2, b += 2) {
            const uint32_t first = simmer_dsp_max_s8x4(a[0], b[0]);
            const uint32_t second = simmer_dsp_max_s8x4(a[1], b[1]);
            target[0] = first;
            target[1] = second;
        }
    }
    return 4 * words;
}

static inline int32_t simmer_simd_clamp(int8_t *values, int32_t count, int8_t activation_min,
                                        int8_t activation_max)
{
    const uint32_t minimums = (uint8_t)activation_min * 0x01010101u;
    const uint32_t inverted_maximums = (uint8_t)~activation_max * 0x01010101u;

    /* Inverting the bits reverses the order, which turns a maximum into a minimum. */
    for (simmer_unaligned_u32 *word = (simmer_unaligned_u32 *)values, *const end = word + count / 4;
         word != end; word++) {
        *word = ~simmer_dsp_max_s8x4(~simmer_dsp_max_s8x4(*word, minimums), inverted_maximums);
    }
    return count & ~3;
}

static inline int32_t simmer_simd_sum(int32_t *sums, const simmer_vectors *vectors, int overwrite)
{
    const int32_t channels = vectors->channels & ~3;
    const int32_t stride = vectors->stride;

    for (int32_t done = 0; done < vectors->count; done += SIMMER_MAX_HALFWORD_TERMS, overwrite = 0) {
        const int32_t end_offset = simmer_clamp(vectors->count - done, 0, SIMMER_MAX_HALFWORD_TERMS) * stride;
        const int8_t *column = vectors->first + done * stride;

        for (int32_t *block = sums; block != sums + channels; block += 4, column += 4) {
            int32_t even = 0;
            int32_t odd = 0;
            int32_t index = end_offset;
            do {
                const uint32_t values = *(const simmer_unaligned_u32 *)(column + (index -= stride));
                __asm__("sxtab16 %0, %0, %1" : "+r"(even) : "r"(values));
                __asm__("sxtab16 %0, %0, %1, ror #8" : "+r"(odd) : "r"(values));
            } while (index);
            block[0] = (overwrite ? 0 : block[0]) + (int16_t)even;
            block[1] = (overwrite ? 0 : block[1]) + (int16_t)odd;
            block[2] = (overwrite ? 0 : block[2]) + (even >> 16);
            block[3] = (overwrite ? 0 : block[3]) + (odd >> 16);
        }
    }
    return channels;
}
#endif

#endif
