/* Computes each output as a polynomial of degree two in the input vector. */
#ifndef SIMMER_POLYNOMIAL_H
#define SIMMER_POLYNOMIAL_H

#include "simmer_elementwise.h"

#define SIMMER_POLYNOMIAL_LINEAR_FACTOR 256

typedef struct {
    /* For each output and each i: the weight of z[i], then of z[i] * z[j] for j >= i. */
    const int8_t *weights;
    /* For each output: bias, multiplier and shift. */
    const int32_t *requant;
    /* Length of the input vector z. */
    int32_t input_count;
    /* Number of polynomials. */
    int32_t output_count;
    /* Zero point of the input. */
    int32_t input_zero_point;
    /* Zero point of the output. */
    int32_t output_zero_point;
} simmer_polynomial_layer;

/* Writes every output, saturated to int8. `centered` is scratch memory with one element per input. */
void simmer_polynomial(const simmer_polynomial_layer *layer, int8_t *output, const int8_t *input,
                       int16_t *centered);

#endif
