#include "simmer_elementwise.h"
#include "simmer_view.h"
#include "simmer_simd.h"

static int32_t simmer_scale_addend(const simmer_requant_params *scaling, int32_t value)
{
    const int32_t shifted = (value - scaling->zero_point) * (1 << SIMMER_ADD_LEFT_SHIFT);
    return simmer_multiply_by_quantized_multiplier(shifted, scaling->multiplier, scaling->shift);
}

static __attribute__((noinline)) int32_t simmer_add_exactly(const simmer_add_layer *layer, int32_t a,
                                                            int32_t b)
{
    const int32_t sum = simmer_scale_addend(&layer->a, a) + simmer_scale_addend(&layer->b, b);
    return simmer_multiply_by_quantized_multiplier(sum, layer->output.multiplier, layer->output.shift) +
           layer->output.zero_point;
}

#if defined(SIMMER_DEFINE_SIMD_ADD)
SIMMER_DEFINE_SIMD_ADD
#elif !defined(SIMMER_HAS_SIMD_ADD)
static __attribute__((noinline)) int32_t simmer_simd_add(const simmer_add_layer *layer, int8_t *output,
                                                         const int8_t *a, const int8_t *b, int32_t count)
{
    const int32_t a_weight = layer->a_weight;
    const int32_t b_weight = layer->b_weight;
    const int32_t offset = layer->offset;
    const int32_t fast_path_mask = layer->fast_path_mask;
    int32_t done = 0;

    for (; done < count; done++) {
        const int32_t sum = a[done] * a_weight + (b[done] * b_weight + offset);
        if (!(sum & fast_path_mask)) {
            break;
        }
        output[done] = simmer_saturate_s8(sum >> SIMMER_ADD_FRACTION_BITS);
    }
    return done;
}
#endif

SIMMER_WEAK void simmer_add(const simmer_add_layer *layer, int8_t *output, const simmer_operands *inputs,
                            int32_t count)
{
    const int8_t *a = inputs->a;
    const int8_t *b = inputs->b;
    const int32_t a_stride = inputs->a_stride;
    const int32_t b_stride = inputs->b_stride;
    const int has_fast_path = a_stride && b_stride && layer->fast_path_mask;
    int32_t done = 0;

    while (done < count) {
        int32_t end = count;
        if (has_fast_path) {
            done += simmer_simd_add(layer, output + done, a + done, b + done, count - done);
            end = done + 8 < count ? done + 8 : count;
        }
        for (; done < end; done++) {
            const int32_t first = a[done * a_stride];
            const int32_t second = b[done * b_stride];
            const int32_t sum = first * layer->a_weight + (second * layer->b_weight + layer->offset);
            const int32_t value = sum & layer->fast_path_mask ? sum >> SIMMER_ADD_FRACTION_BITS
                                                              : simmer_add_exactly(layer, first, second);
            output[done] = simmer_saturate_s8(value);
        }
    }
}
