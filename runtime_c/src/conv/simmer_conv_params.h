/* The parameters that all convolution kernels share. A linear layer is a 1 x 1 convolution.
 *
 * A kernel call writes only the output rows [first_row, end_row) and its scratch memory. The input rows in
 * their receptive field must be in the arena. A call cannot fail, and retains no state. */
#ifndef SIMMER_CONV_PARAMS_H
#define SIMMER_CONV_PARAMS_H

#include "simmer_view.h"

typedef struct {
    simmer_view input;            /* Location of the input tensor. */
    simmer_view output;           /* Location of the output tensor. */
    const int8_t *pad_values;     /* Pad value of each channel, or NULL for the input zero point. */
    uint32_t scratch_offset;      /* Byte offset of the scratch memory in the arena. */
    int32_t input_height;         /* Input rows, without padding. */
    int32_t input_width;          /* Input columns, without padding. */
    int32_t input_channels;       /* Input channels of all groups. */
    int32_t output_width;         /* Output columns, before any fused pooling. */
    int32_t output_channels;      /* Filters of all groups. */
    int32_t group_count;          /* Number of convolution groups. */
    int32_t group_input_channels; /* Input channels that one filter reads. */
    int32_t kernel_height;        /* Rows of one filter. */
    int32_t kernel_width;         /* Columns of one filter. */
    int32_t stride_y;             /* Input rows between consecutive output rows. */
    int32_t stride_x;             /* Input columns between consecutive output columns. */
    int32_t dilation_y;           /* Input rows between consecutive kernel rows. */
    int32_t dilation_x;           /* Input columns between consecutive kernel columns. */
    int32_t pad_top;              /* Rows of padding above the input. */
    int32_t pad_left;             /* Columns of padding to the left of the input. */
    int8_t input_zero_point;      /* Zero point of the input after input_xor_mask is applied. */
    int8_t output_zero_point;     /* Zero point of the output. */
    int8_t activation_min;        /* Lower bound of the quantized output. */
    int8_t activation_max;        /* Upper bound of the quantized output. */
    int8_t input_xor_mask;        /* Converts an input byte to int8: -128 for uint8, otherwise 0. */
    int8_t is_pooled;             /* 1 if a 2 x 2 max pool is fused, otherwise 0. */
} simmer_conv_params;

/* The planner counts this size for each layer in flash. */
SIMMER_STATIC_ASSERT(window_size, sizeof(void *) != 4 || sizeof(simmer_conv_params) == 100);

/* Returns input row `y`, or NULL if that row is padding. */
static inline const int8_t *simmer_get_input_row(const simmer_conv_params *window, uint8_t *arena, int32_t y)
{
    return (uint32_t)y < (uint32_t)window->input_height ? simmer_get_row(arena, &window->input, (uint32_t)y)
                                                        : 0;
}

#endif
