#include "simmer_elementwise.h"
#include "simmer_view.h"
#include "simmer_simd.h"

/* Up to this right shift, the output zero point can be added before the shift without overflow. */
#define SIMMER_MUL_MAX_SHIFT 22

#ifndef SIMMER_HAS_SIMD_ELEMENTWISE
static __attribute__((noinline)) int32_t simmer_simd_mul(const simmer_mul_layer *layer, int8_t *output,
                                                         const int8_t *a, const int8_t *b, int32_t count)
{
    const int32_t a_zero_point = layer->a_zero_point;
    const int32_t b_zero_point = layer->b_zero_point;
    const int32_t multiplier = layer->output.multiplier;
    const int32_t bits = -layer->output.shift;
    const int32_t offset = (2 * layer->output.zero_point + 1) * (1 << (bits - 1));

    for (const int8_t *const end = a + count; a != end;) {
        const int32_t value =
            simmer_rounding_doubling_high_mul((*a++ - a_zero_point) * (*b++ - b_zero_point), multiplier);
        *output++ = simmer_saturate_s8((value + (value >> 31) + offset) >> bits);
    }
    return count;
}
#endif

SIMMER_WEAK void simmer_mul(const simmer_mul_layer *layer, int8_t *output, const simmer_operands *inputs,
                            int32_t count)
{
    const simmer_requant_params *const scaling = &layer->output;
    const int has_fast_path = scaling->shift < 0 && scaling->shift >= -SIMMER_MUL_MAX_SHIFT;
    int32_t done = 0;

    if (has_fast_path && inputs->a_stride && inputs->b_stride) {
        done = simmer_simd_mul(layer, output, inputs->a, inputs->b, count);
    }
    for (; done < count; done++) {
        const int32_t first = inputs->a[done * inputs->a_stride] - layer->a_zero_point;
        const int32_t second = inputs->b[done * inputs->b_stride] - layer->b_zero_point;
        const int32_t value =
            simmer_multiply_by_quantized_multiplier(first * second, scaling->multiplier, scaling->shift);
        output[done] = simmer_saturate_s8(value + scaling->zero_point);
    }
}
