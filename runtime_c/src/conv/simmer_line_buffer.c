#include "simmer_line_buffer.h"

#include "simmer_helium_moves.h"
#include "simmer_scalar_moves.h"

/* Copies one input row into the line buffer. `row` is NULL for a row of padding. */
static void simmer_line_buffer_load(const simmer_line_buffer_layer *layer, int8_t *cells, const int8_t *row)
{
    const int32_t *run = layer->runs;
    const int32_t *end = run + 3 * layer->run_count;
    for (; run != end; run += 3) {
        const int is_inside = row && run[1] >= 0;
        const int8_t *source = is_inside ? row + run[1] : layer->window.pad_values;
        int8_t *target = cells + run[0];
        for (uint32_t part_count = layer->part_count;;
             source += layer->part_bytes, target += layer->params.group_patch_stride) {
            simmer_copy_pixels(target, layer->run_buffer_stride, layer->vector_stride, source,
                               is_inside ? layer->run_input_stride : 0, layer->part_bytes, (uint32_t)run[2],
                               is_inside ? layer->window.input_xor_mask : 0);
            if (--part_count == 0) {
                break;
            }
        }
    }
}

/* Advances the line buffer to output row `y`, and returns its new start. `line_buffer` is its start for
 * the previous row, or NULL if it is empty. */
static int8_t *simmer_line_buffer_advance(const simmer_line_buffer_layer *layer, uint8_t *arena,
                                          int8_t *line_buffer, int32_t y)
{
    const simmer_conv_params *window = &layer->window;
    const int32_t top = y * window->stride_y - window->pad_top;
    int32_t tap = line_buffer ? (int32_t)layer->reused_row_count : 0;
    line_buffer = tap ? line_buffer + (uint32_t)window->stride_y * layer->cell_bytes
                      : (int8_t *)arena + window->scratch_offset;
    for (; tap < window->kernel_height; tap++) {
        simmer_line_buffer_load(layer, line_buffer + (uint32_t)tap * layer->cell_bytes,
                                simmer_get_input_row(window, arena, top + tap * window->dilation_y));
    }
    return line_buffer;
}

/* Returns how many of `row_count` rows from `row` are contiguous in the arena. */
static uint32_t simmer_count_contiguous_rows(const simmer_view *view, uint32_t row, uint32_t row_count)
{
    const uint32_t left = view->ring_rows - row % view->ring_rows;
    return row_count < left ? row_count : left;
}

SIMMER_WEAK void simmer_line_buffer(const simmer_line_buffer_layer *layer, uint8_t *arena, int first_row,
                                    int end_row)
{
    const simmer_conv_params *window = &layer->window;
    const uint32_t output_channels = (uint32_t)window->output_channels;
    const uint32_t width = (uint32_t)window->output_width;
    const uint32_t staging_stride = layer->params.output_stride;
    const uint32_t is_pooled = (uint32_t)window->is_pooled;
    int8_t *const staging = (int8_t *)arena + window->scratch_offset + layer->staging_offset;
    int8_t *line_buffer = 0;
    for (uint32_t row = (uint32_t)first_row, row_count = 1; row < (uint32_t)end_row; row += row_count) {
        int8_t *const output = simmer_get_row(arena, &window->output, row);
        if (layer->joins_rows) {
            row_count = simmer_count_contiguous_rows(&window->output, row, (uint32_t)end_row - row);
            row_count = simmer_count_contiguous_rows(&window->input, row, row_count);
        }
        for (uint32_t half = 0; half <= is_pooled; half++) {
            const int32_t y = (int32_t)((row << is_pooled) + half);
            line_buffer = layer->run_count
                              ? simmer_line_buffer_advance(layer, arena, line_buffer, y)
                              : simmer_get_row(arena, &window->input, (uint32_t)(y * window->stride_y));
            layer->microkernel(&layer->params, line_buffer,
                               layer->is_staged ? staging + half * width * staging_stride : output,
                               row_count * layer->patch_count);
        }
        if (is_pooled) {
            simmer_pool_pixels(output, staging, staging + width * staging_stride, staging_stride,
                               output_channels, width / 2);
        } else if (layer->is_staged) {
            simmer_copy_pixels(output, output_channels, SIMMER_VECTOR_BYTES, staging, staging_stride,
                               output_channels, width, 0);
        }
    }
}
