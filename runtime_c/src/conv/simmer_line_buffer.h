/* Computes convolution, depthwise and linear layers on cores with 16-byte vectors.
 *
 * The input rows of one output row are copied into a line buffer in column-major order, including padding,
 * so that the patch of every position is contiguous. To advance by one input row, the start of the line
 * buffer moves by one cell: each column's new last cell replaces the next column's old first cell. Every
 * input is therefore copied only once. */
#ifndef SIMMER_LINE_BUFFER_H
#define SIMMER_LINE_BUFFER_H

#include "simmer_vector_gemm_params.h"
#include "simmer_conv_params.h"

/* `window` must have pad_values if it has padding. */
typedef struct {
    /* Shape and quantization of the layer. */
    simmer_conv_params window;
    /* Arguments of the microkernel. */
    simmer_vector_gemm_params params;
    /* simmer_vector_depthwise, simmer_vector_gemm or an unrolled variant of it. */
    simmer_vector_microkernel *microkernel;
    /* Three values per run: buffer offset, row offset (-1 for padding), pixel count. */
    const int32_t *runs;
    /* Runs of pixels per row, or 0 if patches are read in the input. */
    uint32_t run_count;
    /* Bytes between a run's pixels in the line buffer. */
    uint32_t run_buffer_stride;
    /* Bytes between a run's pixels in the input row. */
    uint32_t run_input_stride;
    /* Parts of a pixel, each copied to its own group's line buffer. */
    uint32_t part_count;
    /* Size of one part. */
    uint32_t part_bytes;
    /* Bytes between a part's 16-byte vectors in the line buffer. */
    uint32_t vector_stride;
    /* Size of one pixel in a line buffer. */
    uint32_t cell_bytes;
    /* Input rows that consecutive output rows share. */
    uint32_t reused_row_count;
    /* Patches in one output row. */
    uint32_t patch_count;
    /* Scratch offset of the staging buffer. */
    uint32_t staging_offset;
    /* Whether outputs are staged, for pooling or to absorb an overrun. */
    uint32_t is_staged;
    /* Whether rows that are adjacent in the arena are computed as one. */
    uint32_t joins_rows;
} simmer_line_buffer_layer;

/* Computes the output rows [first_row, end_row), under the contract in simmer_conv_params.h. */
void simmer_line_buffer(const simmer_line_buffer_layer *layer, uint8_t *arena, int first_row, int end_row);

#endif
