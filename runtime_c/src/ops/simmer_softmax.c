#include "simmer_elementwise.h"
#include "simmer_view.h"

#define SIMMER_SOFTMAX_SUM_BITS 12

static __attribute__((noinline)) int32_t simmer_softmax_multiply(int32_t positive, int32_t other)
{
    return simmer_rounding_doubling_high_mul(other, positive);
}

/* Returns 1 / (1 + x) in Q0.31 for 1 + x in Q1.31, by three iterations of Newton's method in Q2.29. */
static int32_t simmer_compute_reciprocal(uint32_t one_plus)
{
    const int32_t one = 1 << 29;
    const int32_t forty_eight_seventeenths = 1515870810;
    const int32_t thirty_two_seventeenths = 1010580540;
    const int32_t half = (int32_t)(one_plus >> 1);
    int32_t estimate = forty_eight_seventeenths + simmer_softmax_multiply(half, -thirty_two_seventeenths);

    for (int iteration = 0; iteration < 3; iteration++) {
        estimate += 4 * simmer_softmax_multiply(estimate, one - simmer_softmax_multiply(half, estimate));
    }
    return estimate > INT32_MAX / 2 ? INT32_MAX : 2 * estimate;
}

SIMMER_WEAK void simmer_softmax(const int32_t *exponentials, int8_t *output, const int8_t *input,
                                int32_t count)
{
    int32_t maximum = INT8_MIN;
    int32_t shift = 35;
    int32_t reciprocal;
    uint32_t sum = 0;

    for (int32_t i = 0; i < count; i++) {
        maximum = input[i] > maximum ? input[i] : maximum;
    }
    /* From a sum of 2^29, every output is INT8_MIN. The loop stops there, so the sum cannot overflow. */
    for (int32_t i = 0; i < count && sum < 1u << 29; i++) {
        const uint32_t term = (uint32_t)exponentials[maximum - input[i]];
        sum += (term + (1u << (SIMMER_SOFTMAX_SUM_BITS - 1))) >> SIMMER_SOFTMAX_SUM_BITS;
    }
    for (; sum < 1u << 31; sum <<= 1) {
        shift--;
    }
    reciprocal = simmer_compute_reciprocal(sum);
    for (int32_t i = 0; i < count; i++) {
        const uint32_t probability =
            (uint32_t)simmer_softmax_multiply(reciprocal, exponentials[maximum - input[i]]);
        const int32_t rounded = shift > 31 ? 0 : (int32_t)(((probability >> (shift - 1)) + 1) >> 1);
        output[i] = (int8_t)(rounded > UINT8_MAX ? INT8_MAX : rounded + INT8_MIN);
    }
}
