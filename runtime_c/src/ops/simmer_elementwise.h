/* Elementwise operators. The output may be identical to an input, but must not overlap one otherwise. */
#ifndef SIMMER_ELEMENTWISE_H
#define SIMMER_ELEMENTWISE_H

#include "simmer_requantize.h"

/* The requantization of one tensor. */
typedef struct {
    int32_t multiplier; /* Q0.31 multiplier, which is not negative. */
    int32_t shift;      /* Left shift; negative values shift right. */
    int32_t zero_point; /* Zero point of the tensor. */
} simmer_requant_params;

/* An exact sum takes three rounded multiplications. It nearly always equals the estimate (a * a_weight + b
 * * b_weight + offset) >> SIMMER_ADD_FRACTION_BITS. The generator tests every pair of inputs, and chooses
 * fast_path_mask so that every inexact estimate has none of its bits set before the shift. */
#define SIMMER_ADD_FRACTION_BITS 19
#define SIMMER_ADD_LEFT_SHIFT 20

typedef struct {
    int32_t a_weight;        /* Coefficient of `a` in the estimate. */
    int32_t b_weight;        /* Coefficient of `b` in the estimate. */
    int32_t offset;          /* Constant term of the estimate. */
    int32_t fast_path_mask;  /* An estimate with any of these bits set is exact. 0 disables the fast path. */
    simmer_requant_params a; /* Exact scaling of the first input. */
    simmer_requant_params b; /* Exact scaling of the second input. */
    simmer_requant_params output; /* Exact scaling of the sum. */
} simmer_add_layer;

typedef struct {
    int32_t a_zero_point;         /* Zero point of the first input. */
    int32_t b_zero_point;         /* Zero point of the second input. */
    simmer_requant_params output; /* Scaling of the product. */
} simmer_mul_layer;

/* The planner counts these sizes for each layer in flash. */
SIMMER_ASSERT_SIZE(simmer_add_layer, 52);
SIMMER_ASSERT_SIZE(simmer_mul_layer, 20);

/* The two inputs of a binary operator. */
typedef struct {
    const int8_t *a;  /* First input. */
    const int8_t *b;  /* Second input. */
    int32_t a_stride; /* 1, or 0 to broadcast `a`. */
    int32_t b_stride; /* 1, or 0 to broadcast `b`. */
} simmer_operands;

static inline int8_t simmer_saturate_s8(int32_t value)
{
#if defined(__ARM_FEATURE_SAT) && !defined(__aarch64__)
    __asm__("ssat %0, #8, %0" : "+r"(value));
    return (int8_t)value;
#else
    return (int8_t)(value == (int8_t)value ? value : (value >> 31) ^ INT8_MAX);
#endif
}

/* These write `count` sums or products, saturated to int8. */
void simmer_add(const simmer_add_layer *layer, int8_t *output, const simmer_operands *inputs, int32_t count);
void simmer_mul(const simmer_mul_layer *layer, int8_t *output, const simmer_operands *inputs, int32_t count);

/* Clamps `count` values in place. It follows an operator whose activation range is tighter than int8. */
void simmer_clamp_s8(int8_t *values, int32_t count, int32_t activation_min, int32_t activation_max);

/* Maps `count` bytes through `table`, which has 256 entries and is indexed by the input read as uint8. */
void simmer_lookup_table(const int8_t *table, int8_t *output, const int8_t *input, int32_t count);

/* Writes the softmax of one vector with scale 1/256 and zero point -128. `exponentials` is in Q0.31, and
 * is indexed by a value's distance below the maximum. */
void simmer_softmax(const int32_t *exponentials, int8_t *output, const int8_t *input, int32_t count);

#endif
