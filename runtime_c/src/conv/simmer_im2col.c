#include "simmer_im2col.h"

/* Fills `count` im2col columns from the input columns x, x + stride and so on, for the kernel rows from
 * input row `y`. Columns of padding are written only if `writes_padding` is set. */
static void simmer_im2col_fill_columns(const simmer_im2col_layer *layer, uint8_t *arena,
                                       simmer_aliased_i16 *column, int32_t channel, int32_t y, int32_t x,
                                       int32_t stride, int32_t count, int writes_padding)
{
    const simmer_conv_params *window = &layer->window;
    int32_t left = 0;
    int32_t end = count;
    while (left < count && x + left * stride < 0) {
        left++;
    }
    while (end > left && x + (end - 1) * stride >= window->input_width) {
        end--;
    }
    const int32_t first = (x + left * stride) * window->input_channels + channel;
    for (int32_t tap = window->kernel_height; tap;
         tap--, y += window->dilation_y, column += window->group_input_channels) {
        const int8_t *row = simmer_get_input_row(window, arena, y);
        if (!row || left == end) {
            layer->widen(layer, column, window->pad_values + channel, 0, count);
            continue;
        }
        if (writes_padding && left) {
            layer->widen(layer, column, window->pad_values + channel, 0, left);
        }
        layer->widen(layer, column + left * layer->column_stride, row + first,
                     stride * window->input_channels, end - left);
        if (writes_padding && end < count) {
            layer->widen(layer, column + end * layer->column_stride, window->pad_values + channel, 0,
                         count - end);
        }
    }
}

/* Fills the im2col buffer for `count` positions from (y, x). */
static void simmer_im2col_gather(const simmer_im2col_layer *layer, uint8_t *arena,
                                 simmer_aliased_i16 *im2col_buffer, int32_t channel, int32_t y, int32_t x,
                                 int32_t count, int writes_padding)
{
    const simmer_conv_params *window = &layer->window;
    for (; count; y++, x = 0) {
        const int32_t row_length = count < window->output_width - x ? count : window->output_width - x;
        const int32_t top = y * window->stride_y - window->pad_top;
        const int32_t left = x * window->stride_x - window->pad_left;
        const int32_t columns =
            layer->shares_columns ? (row_length - 1) * window->stride_x + window->kernel_width : row_length;
        for (int32_t tap = layer->shares_columns ? 0 : window->kernel_width - 1; tap >= 0; tap--) {
            simmer_im2col_fill_columns(layer, arena, im2col_buffer + tap * layer->column_size, channel, top,
                                       left + tap * window->dilation_x,
                                       layer->shares_columns ? 1 : window->stride_x, columns, writes_padding);
        }
        im2col_buffer += row_length * layer->column_stride;
        count -= row_length;
    }
}

SIMMER_WEAK void simmer_im2col(const simmer_im2col_layer *layer, uint8_t *arena, int first_row, int end_row)
{
    const simmer_conv_params *window = &layer->window;
    int8_t *staging_buffer = (int8_t *)arena + window->scratch_offset;
    simmer_aliased_i16 *im2col_buffer = (simmer_aliased_i16 *)(void *)(staging_buffer + layer->im2col_offset);
    for (int32_t y = first_row, x = 0; y < end_row;) {
        int8_t *row = simmer_get_row(arena, &window->output, (uint32_t)y);
        int32_t count = window->output_width - x;
        if (layer->spans_rows) {
            /* Output rows are contiguous up to the end of the ring buffer. */
            const int8_t *last = simmer_get_row(arena, &window->output, window->output.ring_rows - 1);
            const int8_t *next = row;
            for (int32_t next_y = y + 1; count < layer->max_run_length && next_y < end_row && next < last;
                 next_y++) {
                count += window->output_width;
                next += window->output.row_bytes;
            }
        }
        count = count < layer->max_run_length ? count : layer->max_run_length;

        int8_t *output = row + (x >> window->is_pooled) * window->output_channels;
        const int8_t *packed_weights = layer->packed_weights;
        for (int32_t channel = 0; channel < window->input_channels; channel += window->group_input_channels) {
            for (int32_t half = 0; half <= window->is_pooled; half++) {
                simmer_im2col_gather(layer, arena, im2col_buffer, channel, (y << window->is_pooled) + half, x,
                                     count, y == first_row || !layer->reuses_padding_columns);
                layer->microkernel(
                    im2col_buffer, packed_weights,
                    layer->store_staged ? staging_buffer + half * count * layer->staging_stride : output,
                    count, layer->store_staged ? layer->staging_stride : window->output_channels);
            }
            if (layer->store_staged) {
                layer->store_staged(layer, output, staging_buffer, count);
            }
            packed_weights += layer->group_bytes;
            output += layer->group_output_channels;
        }
        for (x += count; x >= window->output_width; x -= window->output_width) {
            y++;
        }
    }
}
