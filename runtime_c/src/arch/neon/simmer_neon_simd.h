/* The elementwise and pooling microkernels for NEON. simmer_simd.h specifies their contract. */
#ifndef SIMMER_NEON_SIMD_H
#define SIMMER_NEON_SIMD_H

#include "simmer_isa.h"
#include "simmer_pool.h"

#ifdef SIMMER_NEON
#define SIMMER_HAS_SIMD_ADD
#define SIMMER_HAS_SIMD_POOLING
#define SIMMER_HAS_SIMD_ELEMENTWISE

#include <arm_neon.h>

static inline int32_t simmer_simd_max(int8_t *output, const int8_t *start, const simmer_vectors *vectors)
{
    const int32_t channels = vectors->channels & ~7;
    const int32_t stride = vectors->stride;
    const int8_t *other = vectors->first;

    for (int32_t remaining = vectors->count; remaining > 0; remaining--, other += stride, start = output) {
        int32_t i = 0;
        for (; i + 16 <= channels; i += 16) {
            vst1q_s8(output + i, vmaxq_s8(vld1q_s8(start + i), vld1q_s8(other + i)));
        }
        if (i < channels) {
            vst1_s8(output + i, vmax_s8(vld1_s8(start + i), vld1_s8(other + i)));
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
        const int8_t *const column = vectors->first + channel;
        int32x4_t low = overwrite ? vdupq_n_s32(0) : vld1q_s32(sums + channel);
        int32x4_t high = overwrite ? vdupq_n_s32(0) : vld1q_s32(sums + channel + 4);

        for (int32_t index = 0; index != end_offset; index += stride) {
            const int16x8_t values = vmovl_s8(vld1_s8(column + index));
            low = vaddw_s16(low, vget_low_s16(values));
            high = vaddw_s16(high, vget_high_s16(values));
        }
        vst1q_s32(sums + channel, low);
        vst1q_s32(sums + channel + 4, high);
    }
    return channels;
}

static inline int32x4_t simmer_neon_estimate_sum(const simmer_add_layer *add, int16x4_t a, int16x4_t b)
{
    return vmlaq_n_s32(vmlaq_n_s32(vdupq_n_s32(add->offset), vmovl_s16(a), add->a_weight), vmovl_s16(b),
                       add->b_weight);
}

static inline int32_t simmer_simd_add(const simmer_add_layer *layer, int8_t *output, const int8_t *a,
                                      const int8_t *b, int32_t count)
{
    const simmer_add_layer add = *layer;
    const int32x4_t fast_path_mask = vdupq_n_s32(add.fast_path_mask);
    int32_t done = 0;

    for (; done + 8 <= count; done += 8) {
        const int16x8_t first = vmovl_s8(vld1_s8(a + done));
        const int16x8_t second = vmovl_s8(vld1_s8(b + done));
        const int32x4_t low = simmer_neon_estimate_sum(&add, vget_low_s16(first), vget_low_s16(second));
        const int32x4_t high = simmer_neon_estimate_sum(&add, vget_high_s16(first), vget_high_s16(second));
        const uint16x4_t is_exact =
            vmovn_u32(vandq_u32(vtstq_s32(low, fast_path_mask), vtstq_s32(high, fast_path_mask)));
        const int16x8_t values = vcombine_s16(vshrn_n_s32(low, 16), vshrn_n_s32(high, 16));

        if (~vget_lane_u64(vreinterpret_u64_u16(is_exact), 0)) {
            break;
        }
        vst1_s8(output + done, vqshrn_n_s16(values, SIMMER_ADD_FRACTION_BITS - 16));
    }
    return done;
}

static inline int16x4_t simmer_neon_multiply(const simmer_requant_params *scaling, int16x4_t a, int16x4_t b)
{
    const int32x4_t value = vqrdmulhq_n_s32(vmull_s16(a, b), scaling->multiplier);

    /* Subtracting 1 from negative values rounds their ties away from zero. */
    return vqmovn_s32(vrshlq_s32(vsraq_n_s32(value, value, 31), vdupq_n_s32(scaling->shift)));
}

static inline int32_t simmer_simd_mul(const simmer_mul_layer *layer, int8_t *output, const int8_t *a,
                                      const int8_t *b, int32_t count)
{
    const simmer_mul_layer mul = *layer;
    int32_t done = 0;

    for (; done + 8 <= count; done += 8) {
        const int16x8_t first = vsubl_s8(vld1_s8(a + done), vdup_n_s8((int8_t)mul.a_zero_point));
        const int16x8_t second = vsubl_s8(vld1_s8(b + done), vdup_n_s8((int8_t)mul.b_zero_point));
        const int16x8_t values =
            vcombine_s16(simmer_neon_multiply(&mul.output, vget_low_s16(first), vget_low_s16(second)),
                         simmer_neon_multiply(&mul.output, vget_high_s16(first), vget_high_s16(second)));

        vst1_s8(output + done, vqmovn_s16(vqaddq_s16(values, vdupq_n_s16((int16_t)mul.output.zero_point))));
    }
    return done;
}

/* Only AArch64 has a 64-byte table lookup. TBX leaves a lane unchanged if its index is out of range. */
static inline int32_t simmer_simd_lookup_table(const int8_t *table, int8_t *output, const uint8_t *index,
                                               int32_t count)
{
    int32_t done = 0;
#ifdef __aarch64__
    const int8x16x4_t first = vld1q_s8_x4(table);
    const int8x16x4_t second = vld1q_s8_x4(table + 64);
    const int8x16x4_t third = vld1q_s8_x4(table + 128);
    const int8x16x4_t fourth = vld1q_s8_x4(table + 192);

    for (; done + 16 <= count; done += 16) {
        const uint8x16_t indices = vld1q_u8(index + done);
        int8x16_t values = vqtbl4q_s8(first, indices);
        values = vqtbx4q_s8(values, second, veorq_u8(indices, vdupq_n_u8(64)));
        values = vqtbx4q_s8(values, third, veorq_u8(indices, vdupq_n_u8(128)));
        vst1q_s8(output + done, vqtbx4q_s8(values, fourth, veorq_u8(indices, vdupq_n_u8(192))));
    }
#else
    (void)table;
    (void)output;
    (void)index;
    (void)count;
#endif
    return done;
}

#endif
#endif
