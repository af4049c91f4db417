#include "simmer_polynomial.h"
#include "simmer_view.h"

SIMMER_WEAK void simmer_polynomial(const simmer_polynomial_layer *layer, int8_t *output, const int8_t *input,
                                   int16_t *centered)
{
    const int8_t *weight = layer->weights;
    const int32_t *requant = layer->requant;
    const int16_t *const end = centered + layer->input_count;

    for (int32_t i = 0; i < layer->input_count; i++) {
        centered[i] = (int16_t)(input[i] - layer->input_zero_point);
    }
    for (int32_t index = 0; index < layer->output_count; index++, requant += 3) {
        /* The sum is unsigned because partial sums may overflow; only the total is known to fit. */
        uint32_t sum = (uint32_t)requant[0];
        int32_t value;

        for (const int16_t *first = centered; first != end; first++) {
            int32_t factor = *weight++ * SIMMER_POLYNOMIAL_LINEAR_FACTOR;
            const int16_t *second = first;
            for (const int16_t *const unrolled_end = first + ((end - first) & ~3); second != unrolled_end;
                 second += 4, weight += 4) {
                factor += weight[0] * second[0] + weight[1] * second[1] + weight[2] * second[2] +
                          weight[3] * second[3];
            }
            while (second != end) {
                factor += *weight++ * *second++;
            }
            sum += (uint32_t)factor * (uint32_t)*first;
        }
        value = simmer_multiply_by_quantized_multiplier((int32_t)sum, requant[1], requant[2]) +
                layer->output_zero_point;
        output[index] = simmer_saturate_s8(value);
    }
}
