/* The version of the binary interface between a generated model and the runtime.
 *
 * Every firmware directory has its own copy of the runtime, so exported functions are weak symbols, of which
 * the linker keeps one. Each symbol ends in the ABI version. Models with equal versions share a function, and
 * models with different versions each keep their own. */
#ifndef SIMMER_ABI_H
#define SIMMER_ABI_H

#include "simmer_compiler.h"

/* Increment this after any change to a shared struct, to the parameters or the behavior of an exported
 * function or microkernel, or to a layout of packed weights or scratch memory. */
#define SIMMER_ABI_VERSION 1

#define SIMMER_CONCATENATE_TOKENS(first, second) first##second
#define SIMMER_CONCATENATE(first, second) SIMMER_CONCATENATE_TOKENS(first, second)
#define SIMMER_VERSIONED(name) SIMMER_CONCATENATE(name##_abi, SIMMER_ABI_VERSION)

#define simmer_add SIMMER_VERSIONED(simmer_add)
#define simmer_average_pool SIMMER_VERSIONED(simmer_average_pool)
#define simmer_conv SIMMER_VERSIONED(simmer_conv)
#define simmer_copy SIMMER_VERSIONED(simmer_copy)
#define simmer_depthwise SIMMER_VERSIONED(simmer_depthwise)
#define simmer_im2col SIMMER_VERSIONED(simmer_im2col)
#define simmer_vector_gemm SIMMER_VERSIONED(simmer_vector_gemm)
#define simmer_expand_depthwise SIMMER_VERSIONED(simmer_expand_depthwise)
#define simmer_find_boxes SIMMER_VERSIONED(simmer_find_boxes)
#define simmer_vector_depthwise SIMMER_VERSIONED(simmer_vector_depthwise)
#define simmer_clamp_s8 SIMMER_VERSIONED(simmer_clamp_s8)
#define simmer_lookup_table SIMMER_VERSIONED(simmer_lookup_table)
#define simmer_max_pool SIMMER_VERSIONED(simmer_max_pool)
#define simmer_mean SIMMER_VERSIONED(simmer_mean)
#define simmer_move SIMMER_VERSIONED(simmer_move)
#define simmer_mul SIMMER_VERSIONED(simmer_mul)
#define simmer_clamp_rows SIMMER_VERSIONED(simmer_clamp_rows)
#define simmer_polynomial SIMMER_VERSIONED(simmer_polynomial)
#define simmer_softmax SIMMER_VERSIONED(simmer_softmax)
#define simmer_line_buffer SIMMER_VERSIONED(simmer_line_buffer)
#define simmer_sum SIMMER_VERSIONED(simmer_sum)
#define simmer_sum_strided SIMMER_VERSIONED(simmer_sum_strided)
#define simmer_store_staged_output SIMMER_VERSIONED(simmer_store_staged_output)
#define simmer_widen_bytes SIMMER_VERSIONED(simmer_widen_bytes)
#define simmer_widen_rgb SIMMER_VERSIONED(simmer_widen_rgb)
#define simmer_widen_words SIMMER_VERSIONED(simmer_widen_words)
#define simmer_winograd SIMMER_VERSIONED(simmer_winograd)
#define simmer_winograd2_inputs SIMMER_VERSIONED(simmer_winograd2_inputs)
#define simmer_winograd2_outputs SIMMER_VERSIONED(simmer_winograd2_outputs)
#define simmer_winograd2_weights SIMMER_VERSIONED(simmer_winograd2_weights)
#define simmer_winograd4_inputs SIMMER_VERSIONED(simmer_winograd4_inputs)
#define simmer_winograd4_outputs SIMMER_VERSIONED(simmer_winograd4_outputs)
#define simmer_winograd4_weights SIMMER_VERSIONED(simmer_winograd4_weights)

#endif
