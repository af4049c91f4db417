#include "simmer_conv.h"

#include "simmer_requantize.h"

/* Returns the sum of one filter at output position (y, x). Its group of input channels starts at
 * `channel`. */
static uint32_t simmer_conv_accumulate(const simmer_conv_params *window, uint8_t *arena,
                                       const int8_t *weights, int32_t channel, int32_t y, int32_t x)
{
    const int32_t group_input_channels = window->group_input_channels;
    const int32_t zero_point = window->input_zero_point;
    uint32_t sum = 0;
    for (int32_t kernel_y = 0; kernel_y < window->kernel_height; kernel_y++) {
        const int8_t *row = simmer_get_input_row(
            window, arena, y * window->stride_y + kernel_y * window->dilation_y - window->pad_top);
        int32_t column = x * window->stride_x - window->pad_left;
        for (int32_t kernel_x = 0; kernel_x < window->kernel_width;
             kernel_x++, column += window->dilation_x, weights += group_input_channels) {
            const int is_inside = row && (uint32_t)column < (uint32_t)window->input_width;
            const int8_t *values = is_inside ? row + column * window->input_channels : window->pad_values;
            const int32_t input_xor_mask = is_inside ? window->input_xor_mask : 0;
            for (int32_t i = 0; values && i < group_input_channels; i++) {
                sum += (uint32_t)(((values[channel + i] ^ input_xor_mask) - zero_point) * weights[i]);
            }
        }
    }
    return sum;
}

SIMMER_WEAK void simmer_conv(const simmer_conv_layer *layer, uint8_t *arena, int first_row, int end_row)
{
    const simmer_conv_params *window = &layer->window;
    const int32_t is_pooled = window->is_pooled;
    const int32_t filter_bytes = window->kernel_height * window->kernel_width * window->group_input_channels;
    for (int32_t y = first_row; y < end_row; y++) {
        int8_t *output = simmer_get_row(arena, &window->output, (uint32_t)y);
        for (int32_t x = 0; x < window->output_width; x += 1 + is_pooled) {
            for (int32_t filter = 0, channel = 0, group_counter = 0; filter < window->output_channels;
                 filter++) {
                const int8_t *weights = layer->weights + filter * filter_bytes;
                int32_t maximum = INT32_MIN;
                for (int32_t corner = 0; corner <= 3 * is_pooled; corner++) {
                    const uint32_t sum = simmer_conv_accumulate(
                        window, arena, weights, channel, (y << is_pooled) + (corner >> 1), x + (corner & 1));
                    const int32_t biased = (int32_t)(sum + (uint32_t)layer->requant[2 * filter]);
                    maximum = biased > maximum ? biased : maximum;
                }
                const int32_t scaled = simmer_multiply_by_quantized_multiplier(
                    maximum, layer->requant[2 * filter + 1], layer->shifts[filter]);
                const int32_t zero_point = window->output_zero_point;
                *output++ = (int8_t)(simmer_clamp(scaled, window->activation_min - zero_point,
                                                  window->activation_max - zero_point) +
                                     zero_point);
                /* This counter detects a group's last filter without a division, which Cortex-M0+ lacks. */
                group_counter += window->group_count;
                if (group_counter == window->output_channels) {
                    group_counter = 0;
                    channel += window->group_input_channels;
                }
            }
        }
    }
}
