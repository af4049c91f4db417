/* The reference kernel computes any convolution or linear layer, with minimal code and no scratch memory. */
#ifndef SIMMER_CONV_H
#define SIMMER_CONV_H

#include "simmer_conv_params.h"

typedef struct {
    simmer_conv_params window; /* Shape and quantization of the layer. */
    const int8_t *weights;     /* [output_channels][kernel_height][kernel_width][group_input_channels]. */
    const int32_t *requant;    /* Bias and multiplier of each output channel, interleaved. */
    const int8_t *shifts;      /* Left shift of each output channel; negative values shift right. */
} simmer_conv_layer;

/* Computes the output rows [first_row, end_row), under the contract in simmer_conv_params.h. */
void simmer_conv(const simmer_conv_layer *layer, uint8_t *arena, int first_row, int end_row);

#endif
