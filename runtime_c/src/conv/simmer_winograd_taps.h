/* Transforms filters for Winograd's method, two channels at a time. A row of taps is a polynomial, which
 * is evaluated at 0, 1, -1 and infinity, and for tiles of 4 x 4 also at 2 and -2. The columns are
 * transformed likewise. */
#ifndef SIMMER_WINOGRAD_TAPS_H
#define SIMMER_WINOGRAD_TAPS_H

#include "simmer_winograd.h"

typedef struct {
    uint32_t v0; /* Element 0. */
    uint32_t v1; /* Element 1. */
    uint32_t v2; /* Element 2. */
} simmer_u32x3;

#define SIMMER_FORCE_THREE_REGISTERS(three) SIMMER_FORCE_REGISTERS(three.v0, three.v1, three.v2)

/* Evaluates the polynomial `taps` at `x` and at -`x`, where `x` is 1 or 2. */
SIMMER_ALWAYS_INLINE void simmer_evaluate_taps(simmer_u32x3 taps, int x, uint32_t *plus, uint32_t *minus)
{
    const uint32_t square = x == 2 ? simmer_quadruple_s16x2(taps.v2) : taps.v2;
    const uint32_t linear = x == 2 ? simmer_add_s16x2(taps.v1, taps.v1) : taps.v1;
    const uint32_t even = simmer_add_s16x2(taps.v0, square);
    *plus = simmer_add_s16x2(even, linear);
    *minus = simmer_subtract_s16x2(even, linear);
}

/* Loads three taps, `stride` words apart, of the first or the second filter. */
SIMMER_ALWAYS_INLINE simmer_u32x3 simmer_load_taps(const volatile simmer_aliased_u32 *source, int stride,
                                                   int is_second)
{
    simmer_u32x3 words;
    words.v0 = source[0];
    words.v1 = source[stride];
    words.v2 = source[2 * stride];
    SIMMER_FORCE_THREE_REGISTERS(words);
    const simmer_u32x3 taps = {is_second ? simmer_unpack_odd_s8(words.v0) : simmer_unpack_even_s8(words.v0),
                               is_second ? simmer_unpack_odd_s8(words.v1) : simmer_unpack_even_s8(words.v1),
                               is_second ? simmer_unpack_odd_s8(words.v2) : simmer_unpack_even_s8(words.v2)};
    return taps;
}

SIMMER_ALWAYS_INLINE void simmer_store_points(volatile simmer_aliased_u32 *target, simmer_u32x3 taps,
                                              int input_tile_size)
{
    uint32_t p1;
    uint32_t p2;
    uint32_t p3 = 0;
    uint32_t p4 = 0;
    simmer_evaluate_taps(taps, 1, &p1, &p2);
    if (input_tile_size == 6) {
        simmer_evaluate_taps(taps, 2, &p3, &p4);
    }
    uint32_t first = simmer_pack_s16x2(taps.v0);
    uint32_t last = simmer_pack_s16x2(taps.v2);
    p1 = simmer_pack_s16x2(p1);
    p2 = simmer_pack_s16x2(p2);
    p3 = simmer_pack_s16x2(p3);
    p4 = simmer_pack_s16x2(p4);
    if (input_tile_size == 6) {
        SIMMER_FORCE_REGISTERS(first, p1, p2, p3, p4, last);
        target[3] = p3;
        target[4] = p4;
        SIMMER_SCHEDULING_BARRIER();
    } else {
        SIMMER_FORCE_REGISTERS(first, p1, p2, last);
    }
    target[0] = first;
    target[1] = p1;
    target[2] = p2;
    target[input_tile_size - 1] = last;
    SIMMER_SCHEDULING_BARRIER();
}

/* Computes two rows of points of one filter. Phase 0 evaluates the columns at 0 and infinity, and phase n
 * at n and -n. */
SIMMER_ALWAYS_INLINE void simmer_transform_filter(simmer_aliased_u32 *target, const simmer_aliased_u32 *taps,
                                                  int is_second, int phase, int input_tile_size)
{
    if (!phase) {
        simmer_store_points(target, simmer_load_taps(taps, 1, is_second), input_tile_size);
        simmer_store_points(target + input_tile_size, simmer_load_taps(taps + 6, 1, is_second),
                            input_tile_size);
        return;
    }
    simmer_u32x3 plus, minus;
    simmer_evaluate_taps(simmer_load_taps(taps, 3, is_second), phase, &plus.v0, &minus.v0);
    simmer_evaluate_taps(simmer_load_taps(taps + 1, 3, is_second), phase, &plus.v1, &minus.v1);
    simmer_evaluate_taps(simmer_load_taps(taps + 2, 3, is_second), phase, &plus.v2, &minus.v2);
    simmer_store_points(target, plus, input_tile_size);
    simmer_store_points(target + input_tile_size, minus, input_tile_size);
}

SIMMER_ALWAYS_INLINE void simmer_transform_phase(simmer_aliased_u32 *target, const simmer_aliased_u32 *taps,
                                                 int32_t k_block_count, int phase, int input_tile_size)
{
    const simmer_aliased_u32 *end = taps + 18 * k_block_count;
    do {
        simmer_transform_filter(target, taps, 0, phase, input_tile_size);
        simmer_transform_filter(target + 2 * input_tile_size, taps, 1, phase, input_tile_size);
        target += 4 * input_tile_size;
        taps += 9;
    } while (taps != end);
}

#endif
