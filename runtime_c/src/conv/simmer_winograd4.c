/* The input and output transforms of F(4 x 4, 3 x 3), which interpolate at 0, 1, -1, 2, -2 and infinity.
 * The rows of points are stored in the order of the phases: 0 and 5, then 1 and 2, then 3 and 4. */
#include "simmer_winograd.h"

typedef struct {
    uint32_t v0; /* Element 0. */
    uint32_t v1; /* Element 1. */
    uint32_t v2; /* Element 2. */
    uint32_t v3; /* Element 3. */
    uint32_t v4; /* Element 4. */
    uint32_t v5; /* Element 5. */
} simmer_u32x6;

#define SIMMER_FORCE_SIX_REGISTERS(six) SIMMER_FORCE_REGISTERS(six.v0, six.v1, six.v2, six.v3, six.v4, six.v5)

SIMMER_ALWAYS_INLINE simmer_u32x6 simmer_load_u32x6(const volatile simmer_aliased_u32 *source, int stride)
{
    simmer_u32x6 six;
    six.v0 = source[0];
    six.v1 = source[stride];
    six.v2 = source[2 * stride];
    six.v3 = source[3 * stride];
    six.v4 = source[4 * stride];
    six.v5 = source[5 * stride];
    SIMMER_FORCE_SIX_REGISTERS(six);
    return six;
}

/* Transforms two channels at once, as low + high * 2^16, because a plain addition can shift an operand at
 * no cost. */
SIMMER_ALWAYS_INLINE simmer_u32x6 simmer_transform_six_inputs(simmer_u32x6 d)
{
    const uint32_t even = simmer_value_barrier(d.v4 - d.v2);
    const uint32_t outer_even = simmer_value_barrier(d.v0 - d.v2);
    const uint32_t odd = simmer_value_barrier(d.v3 - d.v1);
    const uint32_t outer_odd = simmer_value_barrier(d.v5 - d.v3);
    const uint32_t steep_even = simmer_value_barrier(d.v4 - 4 * d.v2);
    const uint32_t steep_odd = simmer_value_barrier(d.v3 - 4 * d.v1);
    const simmer_u32x6 points = {even + 4 * outer_even, steep_even + steep_odd, steep_even - steep_odd,
                                 even + 2 * odd,        even - 2 * odd,         outer_odd - 4 * odd};
    return points;
}

SIMMER_ALWAYS_INLINE uint32_t simmer_unpack_u8(uint32_t word, int odd)
{
    return odd ? simmer_unpack_odd_u8(word) : simmer_unpack_even_u8(word);
}

SIMMER_ALWAYS_INLINE void simmer_transform_input_row(volatile simmer_aliased_u32 *target, simmer_u32x6 bytes,
                                                     int odd)
{
    const simmer_u32x6 values = {simmer_unpack_u8(bytes.v0, odd), simmer_unpack_u8(bytes.v1, odd),
                                 simmer_unpack_u8(bytes.v2, odd), simmer_unpack_u8(bytes.v3, odd),
                                 simmer_unpack_u8(bytes.v4, odd), simmer_unpack_u8(bytes.v5, odd)};
    simmer_u32x6 row = simmer_transform_six_inputs(values);
    SIMMER_FORCE_SIX_REGISTERS(row);
    target[0] = row.v0;
    target[1] = row.v1;
    target[2] = row.v2;
    target[3] = row.v3;
    target[4] = row.v4;
    target[5] = row.v5;
    SIMMER_SCHEDULING_BARRIER();
}

SIMMER_ALWAYS_INLINE void simmer_transform_input_column(volatile simmer_aliased_u32 *column)
{
    /* Every point contains exactly one of the last two inputs. Adding 2^15 to those prevents a borrow from
     * the upper half. */
    simmer_u32x6 values = simmer_load_u32x6(column, 6);
    values.v4 += 0x8000u;
    values.v5 += 0x8000u;
    simmer_u32x6 six = simmer_transform_six_inputs(values);
    six.v0 ^= 0x8000u;
    six.v1 ^= 0x8000u;
    six.v2 ^= 0x8000u;
    six.v3 ^= 0x8000u;
    six.v4 ^= 0x8000u;
    six.v5 ^= 0x8000u;
    SIMMER_FORCE_SIX_REGISTERS(six);
    column[0] = six.v0;
    column[6] = six.v5;
    column[12] = six.v1;
    column[18] = six.v2;
    column[24] = six.v3;
    column[30] = six.v4;
    SIMMER_SCHEDULING_BARRIER();
}

/* Transforms the rows of four channels. The inputs are offset by 128 to make them unsigned. */
SIMMER_ALWAYS_INLINE void simmer_transform_input_rows(simmer_aliased_u32 *row,
                                                      const int8_t *const volatile *pixel, int32_t channel)
{
    /* These two variables stay on the stack, where their loads join a consecutive sequence and occupy no
     * register. */
    const simmer_aliased_u32 *volatile end = row + 36;
    const volatile int32_t stack_channel = channel;
    do {
        const int8_t *a = pixel[0];
        const int8_t *b = pixel[1];
        const int8_t *c = pixel[2];
        const int8_t *d = pixel[3];
        const int8_t *e = pixel[4];
        const int8_t *f = pixel[5];
        const int32_t offset = stack_channel;
        SIMMER_FORCE_REGISTERS(a, b, c, d, e, f);
        simmer_u32x6 bytes = {simmer_load_word(a + offset), simmer_load_word(b + offset),
                              simmer_load_word(c + offset), simmer_load_word(d + offset),
                              simmer_load_word(e + offset), simmer_load_word(f + offset)};
        SIMMER_FORCE_SIX_REGISTERS(bytes);
        bytes.v0 ^= SIMMER_SIGN_BITS;
        bytes.v1 ^= SIMMER_SIGN_BITS;
        bytes.v2 ^= SIMMER_SIGN_BITS;
        bytes.v3 ^= SIMMER_SIGN_BITS;
        bytes.v4 ^= SIMMER_SIGN_BITS;
        bytes.v5 ^= SIMMER_SIGN_BITS;
        SIMMER_FORCE_SIX_REGISTERS(bytes);
        simmer_transform_input_row(row, bytes, 0);
        simmer_transform_input_row(row + 72, bytes, 1);
        row += 6;
        pixel += 6;
    } while (row != end);
}

SIMMER_WEAK void simmer_winograd4_inputs(simmer_aliased_u32 *points, const int8_t *const *pixels,
                                         int32_t channels)
{
    for (int32_t next = 0; next < channels; next += 4, points += 144) {
        simmer_transform_input_rows(points, pixels, next + 4 <= channels ? next : channels - 4);
        for (simmer_aliased_u32 *column = points; column != points + 6; column++) {
            simmer_transform_input_column(column);
            simmer_transform_input_column(column + 72);
        }
    }
}

/* Returns four outputs, multiplied by 24, 12, 6 and 6. It applies the factors that the weight transform
 * omits. */
SIMMER_ALWAYS_INLINE simmer_u32x6 simmer_transform_six_sums(simmer_u32x6 m, uint32_t six)
{
    const uint32_t near_difference = simmer_value_barrier(m.v1 - m.v2);
    const uint32_t near_sum = simmer_value_barrier(2 * m.v1 - near_difference);
    const uint32_t far_difference = simmer_value_barrier(m.v3 - m.v4);
    const uint32_t far_sum = simmer_value_barrier(2 * m.v3 - far_difference);
    const simmer_u32x6 y = {simmer_value_barrier(six * m.v0 + far_sum) - 4 * near_sum,
                            far_difference - 2 * near_difference,
                            far_sum - near_sum,
                            simmer_value_barrier(2 * far_difference - near_difference) + six * m.v5,
                            0,
                            0};
    return y;
}

/* Computes a row of four outputs, which the first pass scaled by 6 * 2^`shift`. */
SIMMER_ALWAYS_INLINE void simmer_transform_output_row(volatile int8_t *target, const simmer_aliased_u32 *row,
                                                      const simmer_folded_requant_params *requant,
                                                      uint32_t six, uint32_t inverse_of_nine, int shift)
{
    const simmer_u32x6 y = simmer_transform_six_sums(simmer_load_u32x6(row, 1), six);
    int8_t a =
        simmer_requantize_folded((uint32_t)((int32_t)(y.v0 * inverse_of_nine) >> (shift + 3)), requant, 1);
    int8_t b =
        simmer_requantize_folded((uint32_t)((int32_t)(y.v1 * inverse_of_nine) >> (shift + 2)), requant, 1);
    int8_t c =
        simmer_requantize_folded((uint32_t)((int32_t)(y.v2 * inverse_of_nine) >> (shift + 1)), requant, 1);
    int8_t d =
        simmer_requantize_folded((uint32_t)((int32_t)(y.v3 * inverse_of_nine) >> (shift + 1)), requant, 1);
    SIMMER_FORCE_REGISTERS(a, b, c, d);
    target[0] = a;
    target[4] = b;
    target[8] = c;
    target[12] = d;
    SIMMER_SCHEDULING_BARRIER();
}

SIMMER_WEAK void simmer_winograd4_outputs(int8_t *outputs, simmer_aliased_u32 *sums,
                                          const simmer_folded_requant_params *requant)
{
    /* Multiplying by the inverse of 9 modulo 2^32 divides exactly, even if intermediate sums wrapped
     * around. */
    const uint32_t inverse_of_nine = simmer_value_barrier(0x38E38E39u);
    const uint32_t six = simmer_value_barrier(6);
    for (volatile simmer_aliased_u32 *filter = sums; filter != sums + 144; filter += 36) {
#pragma GCC unroll 6
        for (int x = 0; x < 6; x++) {
            const simmer_u32x6 stored = simmer_load_u32x6(filter + x, 6);
            const simmer_u32x6 m = {stored.v0, stored.v2, stored.v3, stored.v4, stored.v5, stored.v1};
            simmer_u32x6 y = simmer_transform_six_sums(m, six);
            SIMMER_FORCE_REGISTERS(y.v0, y.v1, y.v2, y.v3);
            filter[x] = y.v0;
            filter[x + 6] = y.v1;
            filter[x + 12] = y.v2;
            filter[x + 18] = y.v3;
            SIMMER_SCHEDULING_BARRIER();
        }
    }
    /* `outputs` is aligned to 4 bytes, so its low bits count the filters. No register is free for `next`. */
    const simmer_folded_requant_params *volatile next = requant;
    do {
        const simmer_folded_requant_params *current = next;
        const simmer_folded_requant_params local_requant = *current;
        next = current + 1;
        simmer_transform_output_row(outputs, sums, &local_requant, six, inverse_of_nine, 2);
        simmer_transform_output_row(outputs + 16, sums + 6, &local_requant, six, inverse_of_nine, 1);
        simmer_transform_output_row(outputs + 32, sums + 12, &local_requant, six, inverse_of_nine, 0);
        simmer_transform_output_row(outputs + 48, sums + 18, &local_requant, six, inverse_of_nine, 0);
        sums += 36;
    } while ((uintptr_t)++outputs & 3);
}
