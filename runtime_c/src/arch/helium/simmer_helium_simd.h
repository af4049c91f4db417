/* The elementwise and pooling microkernels for Helium. simmer_simd.h specifies their contract. */
#ifndef SIMMER_HELIUM_SIMD_H
#define SIMMER_HELIUM_SIMD_H

#include "simmer_isa.h"
#include "simmer_pool.h"

#ifdef SIMMER_HELIUM
#define SIMMER_HAS_SIMD_ADD
#define SIMMER_HAS_SIMD_POOLING
#define SIMMER_HAS_SIMD_ELEMENTWISE

#include <arm_mve.h>

static inline int32_t simmer_simd_max(int8_t *output, const int8_t *start, const simmer_vectors *vectors)
{
    const int32_t channels = vectors->channels;
    const int32_t stride = vectors->stride;
    const int8_t *other = vectors->first;

    for (int32_t remaining = vectors->count; remaining > 0; remaining--, other += stride, start = output) {
        int32_t i = 0;
        for (; i + 16 <= channels; i += 16) {
            vstrbq_s8(output + i, vmaxq_s8(vldrbq_s8(start + i), vldrbq_s8(other + i)));
        }
        if (i < channels) {
            const mve_pred16_t rest = vctp8q((uint32_t)(channels - i));
            vstrbq_p_s8(output + i, vmaxq_s8(vldrbq_z_s8(start + i, rest), vldrbq_z_s8(other + i, rest)),
                        rest);
        }
    }
    return channels;
}

static inline int32_t simmer_simd_sum(int32_t *sums, const simmer_vectors *vectors, int overwrite)
{
    const int32_t channels = vectors->channels & ~7;
    const int32_t stride = vectors->stride;
    const int32_t end_offset = vectors->count * stride;

    for (int32_t channel = 0; channel < channels; channel += 8) {
        const int8_t *const low_column = vectors->first + channel;
        const int8_t *const high_column = low_column + 4;
        int32x4_t low = overwrite ? vdupq_n_s32(0) : vldrwq_s32(sums + channel);
        int32x4_t high = overwrite ? vdupq_n_s32(0) : vldrwq_s32(sums + channel + 4);

        for (int32_t index = 0; index != end_offset; index += stride) {
            low = vaddq_s32(low, vldrbq_s32(low_column + index));
            high = vaddq_s32(high, vldrbq_s32(high_column + index));
        }
        vstrwq_s32(sums + channel, low);
        vstrwq_s32(sums + channel + 4, high);
    }
    return channels;
}

/* This is assembly so that loads, multiplications and shifts alternate and overlap. An estimate may be
 * inexact if its fraction, shifted to the top of the word, is below the lowest bit of fast_path_mask.
 *
 * q1 and q3 hold the estimates, q2 holds values of `b`, q0 and q2 hold the results, and lr is the loop
 * counter. */
static inline int32_t simmer_simd_add(const simmer_add_layer *layer, int8_t *output, const int8_t *a,
                                      const int8_t *b, int32_t count)
{
    const uint32_t to_top = 1u << (32 - SIMMER_ADD_FRACTION_BITS);
    const uint32x4_t min_exact_fraction =
        vdupq_n_u32((uint32_t)(layer->fast_path_mask & -layer->fast_path_mask) * to_top);
    const int32x4_t a_weight = vdupq_n_s32(layer->a_weight);
    int8_t *const start = output;
    int32_t iteration_count = count / 8;

    __asm__ volatile(
        "wls lr, %[iteration_count], 2f\n"
        "1:\n"
        "vldrb.s32 q1, [%[a]], #4\n"
        "vmlas.s32 q1, %q[a_weight], %[offset]\n"
        "vldrb.s32 q2, [%[b]], #4\n"
        "vmla.s32 q1, q2, %[b_weight]\n"
        "vldrb.s32 q3, [%[a]], #4\n"
        "vshr.s32 q0, q1, %[bits]\n"
        "vmlas.s32 q3, %q[a_weight], %[offset]\n"
        "vldrb.s32 q2, [%[b]], #4\n"
        "vqmovnb.s16 q0, q0\n"
        "vmla.s32 q3, q2, %[b_weight]\n"
        "vshr.s32 q2, q3, %[bits]\n"
        "vmul.i32 q1, q1, %[to_top]\n"
        "vqmovnb.s16 q2, q2\n"
        "vmul.i32 q3, q3, %[to_top]\n"
        "vmin.u32 q1, q1, q3\n"
        "vcmp.u32 hi, %q[min_exact_fraction], q1\n"
        "vmrs %[iteration_count], p0\n"
        "cbnz %[iteration_count], 2f\n"
        "vstrb.32 q0, [%[output]], #4\n"
        "vstrb.32 q2, [%[output]], #4\n"
        "le lr, 1b\n"
        "2:\n"
        : [output] "+&l"(output), [a] "+&l"(a), [b] "+&l"(b), [iteration_count] "+&l"(iteration_count)
        : [a_weight] "w"(a_weight), [min_exact_fraction] "w"(min_exact_fraction),
          [b_weight] "r"(layer->b_weight), [offset] "r"(layer->offset), [to_top] "r"(to_top),
          [bits] "I"(SIMMER_ADD_FRACTION_BITS)
        : "q0", "q1", "q2", "q3", "lr", "cc", "memory");
    return (int32_t)(output - start);
}

static inline int32x4_t simmer_helium_scale(int32x4_t products, simmer_requant_params scaling)
{
    const int32x4_t values = vqrdmulhq_n_s32(products, scaling.multiplier);

    /* Subtracting 1 from negative values rounds their ties away from zero. */
    return vrshlq_n_s32(vaddq_s32(values, vshrq_n_s32(values, 31)), scaling.shift);
}

static inline int32_t simmer_simd_mul(const simmer_mul_layer *layer, int8_t *output, const int8_t *a,
                                      const int8_t *b, int32_t count)
{
    const int32_t a_zero_point = layer->a_zero_point;
    const int32_t b_zero_point = layer->b_zero_point;
    const simmer_requant_params scaling = layer->output;

    for (int32_t iteration_count = count / 8; iteration_count > 0;
         iteration_count--, a += 8, b += 8, output += 8) {
        const int16x8_t first = vsubq_n_s16(vldrbq_s16(a), (int16_t)a_zero_point);
        const int16x8_t second = vsubq_n_s16(vldrbq_s16(b), (int16_t)b_zero_point);
        const int32x4_t even = simmer_helium_scale(vmullbq_int_s16(first, second), scaling);
        const int32x4_t odd = simmer_helium_scale(vmulltq_int_s16(first, second), scaling);
        const int16x8_t both = vqmovntq_s32(vqmovnbq_s32(first, even), odd);
        const int16x8_t values = vqaddq_n_s16(both, (int16_t)scaling.zero_point);

        vstrbq_s16(output, vreinterpretq_s16_s8(vqmovnbq_s16(vreinterpretq_s8_s16(values), values)));
    }
    return count & ~7;
}

static inline int32_t simmer_simd_lookup_table(const int8_t *table, int8_t *output, const uint8_t *index,
                                               int32_t count)
{
    int32_t done = 0;

    for (; done + 16 <= count; done += 16) {
        vstrbq_s8(output + done, vldrbq_gather_offset_s8(table, vldrbq_u8(index + done)));
    }
    return done;
}

#endif
#endif
