/* The input and output transforms of F(2 x 2, 3 x 3), which interpolate at 0, 1, -1 and infinity. The rows
 * of points are stored in the order of the phases: 0 and 3, then 1 and 2. */
#include "simmer_winograd.h"

typedef struct {
    uint32_t v0; /* Element 0. */
    uint32_t v1; /* Element 1. */
    uint32_t v2; /* Element 2. */
    uint32_t v3; /* Element 3. */
} simmer_u32x4;

#define SIMMER_FORCE_FOUR_REGISTERS(four) SIMMER_FORCE_REGISTERS(four.v0, four.v1, four.v2, four.v3)

SIMMER_ALWAYS_INLINE simmer_u32x4 simmer_load_u32x4(const volatile simmer_aliased_u32 *source, int stride)
{
    simmer_u32x4 four;
    four.v0 = source[0];
    four.v1 = source[stride];
    four.v2 = source[2 * stride];
    four.v3 = source[3 * stride];
    SIMMER_FORCE_FOUR_REGISTERS(four);
    return four;
}

SIMMER_ALWAYS_INLINE simmer_u32x4 simmer_transform_four_inputs(uint32_t d0, uint32_t d1, uint32_t d2,
                                                               uint32_t d3)
{
    const simmer_u32x4 points = {simmer_subtract_s16x2(d0, d2), simmer_add_s16x2(d1, d2),
                                 simmer_subtract_s16x2(d2, d1), simmer_subtract_s16x2(d1, d3)};
    return points;
}

SIMMER_WEAK void simmer_winograd2_inputs(simmer_aliased_u32 *points, const int8_t *const *pixels,
                                         int32_t channels)
{
    for (int32_t next = 0; next < channels; next += 4, points += 64) {
        const int32_t channel = next + 4 <= channels ? next : channels - 4;
        const int8_t *const volatile *pixel = pixels;
        for (volatile simmer_aliased_u32 *row = points; row != points + 16; row += 4, pixel += 4) {
            const int8_t *a = pixel[0];
            const int8_t *b = pixel[1];
            const int8_t *c = pixel[2];
            const int8_t *d = pixel[3];
            simmer_u32x4 bytes = {simmer_load_word(a + channel), simmer_load_word(b + channel),
                                  simmer_load_word(c + channel), simmer_load_word(d + channel)};
            SIMMER_FORCE_FOUR_REGISTERS(bytes);
            simmer_u32x4 even = simmer_transform_four_inputs(
                simmer_unpack_even_s8(bytes.v0), simmer_unpack_even_s8(bytes.v1),
                simmer_unpack_even_s8(bytes.v2), simmer_unpack_even_s8(bytes.v3));
            SIMMER_FORCE_FOUR_REGISTERS(even);
            row[0] = even.v0;
            row[1] = even.v1;
            row[2] = even.v2;
            row[3] = even.v3;
            SIMMER_SCHEDULING_BARRIER();
            simmer_u32x4 odd =
                simmer_transform_four_inputs(simmer_unpack_odd_s8(bytes.v0), simmer_unpack_odd_s8(bytes.v1),
                                             simmer_unpack_odd_s8(bytes.v2), simmer_unpack_odd_s8(bytes.v3));
            SIMMER_FORCE_FOUR_REGISTERS(odd);
            row[32] = odd.v0;
            row[33] = odd.v1;
            row[34] = odd.v2;
            row[35] = odd.v3;
            SIMMER_SCHEDULING_BARRIER();
        }
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            volatile simmer_aliased_u32 *column = points + i / 4 * 32 + i % 4;
            const simmer_u32x4 d = simmer_load_u32x4(column, 4);
            const simmer_u32x4 transformed = simmer_transform_four_inputs(d.v0, d.v1, d.v2, d.v3);
            simmer_u32x4 four = {simmer_pack_s16x2(transformed.v0), simmer_pack_s16x2(transformed.v1),
                                 simmer_pack_s16x2(transformed.v2), simmer_pack_s16x2(transformed.v3)};
            SIMMER_FORCE_FOUR_REGISTERS(four);
            column[0] = four.v0;
            column[4] = four.v3;
            column[8] = four.v1;
            column[12] = four.v2;
            SIMMER_SCHEDULING_BARRIER();
        }
    }
}

/* Computes twice the two outputs of a row of points. */
SIMMER_ALWAYS_INLINE void simmer_transform_four_sums(const simmer_aliased_u32 *row, uint32_t *left,
                                                     uint32_t *right)
{
    const simmer_u32x4 m = simmer_load_u32x4(row, 1);
    *left = m.v1 + m.v2 + 2 * m.v0;
    *right = m.v1 - m.v2 - 2 * m.v3;
}

SIMMER_WEAK void simmer_winograd2_outputs(int8_t *outputs, simmer_aliased_u32 *sums,
                                          const simmer_folded_requant_params *requant)
{
    for (volatile int8_t *target = outputs; target != outputs + 4; target++, sums += 16) {
        uint32_t left1, right1, left2, right2, left, right;
        simmer_transform_four_sums(sums + 8, &left1, &right1);
        simmer_transform_four_sums(sums + 12, &left2, &right2);
        simmer_u32x4 y = {left1 + left2, right1 + right2, left1 - left2, right1 - right2};
        SIMMER_FORCE_FOUR_REGISTERS(y);
        simmer_transform_four_sums(sums, &left, &right);
        y.v0 += 2 * left;
        y.v1 += 2 * right;
        simmer_transform_four_sums(sums + 4, &left, &right);
        y.v2 -= 2 * left;
        y.v3 -= 2 * right;
        SIMMER_FORCE_FOUR_REGISTERS(y);
        const simmer_folded_requant_params local_requant = *requant++;
        int8_t a = simmer_requantize_folded((uint32_t)((int32_t)y.v0 >> 1), &local_requant, 1);
        int8_t b = simmer_requantize_folded((uint32_t)((int32_t)y.v1 >> 1), &local_requant, 1);
        int8_t c = simmer_requantize_folded((uint32_t)((int32_t)y.v2 >> 1), &local_requant, 1);
        int8_t d = simmer_requantize_folded((uint32_t)((int32_t)y.v3 >> 1), &local_requant, 1);
        SIMMER_FORCE_REGISTERS(a, b, c, d);
        target[0] = a;
        target[4] = b;
        target[8] = c;
        target[12] = d;
        SIMMER_SCHEDULING_BARRIER();
    }
}
