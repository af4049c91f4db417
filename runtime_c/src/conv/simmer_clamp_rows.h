/* The im2col, depthwise and Winograd kernels only saturate to int8. This clamp follows them if the
 * activation range is tighter. */
#ifndef SIMMER_CLAMP_ROWS_H
#define SIMMER_CLAMP_ROWS_H

#include "simmer_conv_params.h"

/* Clamps the output rows [first_row, end_row) in place to activation_min and activation_max. */
void simmer_clamp_rows(const simmer_conv_params *window, uint8_t *arena, int first_row, int end_row);

#endif
