/* The types and signatures that the convolution microkernels of all scalar and DSP cores share. */
#ifndef SIMMER_MICROKERNEL_H
#define SIMMER_MICROKERNEL_H

#include "simmer_isa.h"
#include "simmer_requantize.h"

/* These are the sign bits of four packed bytes. */
#define SIMMER_SIGN_BITS 0x80808080u

/* One filter's parameters for simmer_requantize_folded, which is a multiply-accumulate and a shift. */
typedef struct __attribute__((may_alias)) {
    int32_t doubled_bias; /* Twice the bias. */
    int32_t multiplier;   /* Q0.31 multiplier, which is not negative. */
    int32_t rounding;     /* The output zero point plus one half, shifted left by `shift`. */
    uint32_t shift;       /* Bits 0 to 7 are the right shift. A microkernel may use the other bits. */
} simmer_folded_requant_params;

/* The generator packs these fields, and assembly loads them with LDM. */
SIMMER_ASSERT_SIZE(simmer_folded_requant_params, 16);
SIMMER_ASSERT_OFFSET(simmer_folded_requant_params, multiplier, 4);
SIMMER_ASSERT_OFFSET(simmer_folded_requant_params, rounding, 8);
SIMMER_ASSERT_OFFSET(simmer_folded_requant_params, shift, 12);

/* Two rows of up to three output positions that the depthwise microkernel computes together. */
typedef struct __attribute__((may_alias)) {
    uint32_t tile_offset;  /* Byte offset of the patch's first value in the input tile. */
    uint32_t upper_output; /* Byte offset of the first output of the upper row. */
    uint32_t lower_output; /* Byte offset of the first output of the lower row. */
} simmer_patch;

/* The generator reserves scratch memory for these, and assembly loads them with LDM. */
SIMMER_ASSERT_SIZE(simmer_patch, 12);
SIMMER_ASSERT_OFFSET(simmer_patch, upper_output, 4);
SIMMER_ASSERT_OFFSET(simmer_patch, lower_output, 8);

/* These are the weight layouts of the im2col kernel. simmer_dot_four specifies them. */
#define SIMMER_WEIGHTS_PLAIN 0
#define SIMMER_WEIGHTS_INTERLEAVED 1
#define SIMMER_WEIGHTS_OFFSET_INPUT 2

#define SIMMER_IM2COL_PARAMETERS                                                                           \
    (const simmer_aliased_i16 *im2col_buffer, const int8_t *packed_weights, int8_t *output, int32_t count, \
     int32_t output_stride)
#define SIMMER_DEPTHWISE_PARAMETERS                                                           \
    (const simmer_aliased_u32 *input_tile, const simmer_aliased_u32 *weights, int8_t *output, \
     const simmer_patch *patches)

/* simmer_scalar_loops.h specifies the three microkernels. */
typedef void simmer_im2col_microkernel SIMMER_IM2COL_PARAMETERS;
typedef void simmer_depthwise_microkernel SIMMER_DEPTHWISE_PARAMETERS;
typedef void simmer_winograd_microkernel(simmer_aliased_u32 *records, const simmer_aliased_u32 *weights,
                                         int32_t count);

#endif
