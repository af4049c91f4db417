#include "simmer_depthwise.h"

/* The source of one row of the input tile. */
typedef struct __attribute__((may_alias)) {
    uint32_t offset; /* Byte offset of the row's first pixel in the arena. */
    uint32_t stride; /* Bytes between pixels, or 0 for a row of padding. */
} simmer_tile_row;

/* The generator reserves scratch memory of this size for each. */
SIMMER_ASSERT_SIZE(simmer_tile_row, 8);

__attribute__((noinline)) static void simmer_depthwise_widen(const simmer_tile_row *row,
                                                             const simmer_tile_row *end,
                                                             simmer_aliased_u32 *input_tile, int32_t columns,
                                                             int32_t stride_words, const uint8_t *base)
{
    for (; row < end; row += 2, input_tile += stride_words) {
        const uint32_t upper_stride = row[0].stride;
        const uint32_t lower_stride = row[1].stride;
        const uint8_t *upper = base + row[0].offset;
        const uint8_t *lower = base + row[1].offset;
        simmer_aliased_u32 *target = input_tile;
        simmer_aliased_u32 *last = input_tile + 4 * columns;
        if (columns & 1) {
            simmer_interleave(target, simmer_load_word(upper), simmer_load_word(lower), 0);
            target += 4;
            upper += upper_stride;
            lower += lower_stride;
        }
        for (; target != last; target += 8, upper += 2 * upper_stride, lower += 2 * lower_stride) {
            uint32_t a = simmer_load_word(upper);
            uint32_t b = simmer_load_word(lower);
            uint32_t c = simmer_load_word(upper + upper_stride);
            uint32_t d = simmer_load_word(lower + lower_stride);
            SIMMER_FORCE_REGISTERS(a, b, c, d);
            simmer_interleave(target, a, b, 0);
            simmer_interleave(target + 4, c, d, 0);
        }
    }
}

/* Lists, in reverse order, the patches that cover `height` rows from `y` and `width` columns from `x`. The
 * leftmost patch may overlap its neighbor. */
static void simmer_list_patches(const simmer_depthwise_layer *layer, uint8_t *arena, int32_t y, int32_t x,
                                int32_t height, int32_t width)
{
    const simmer_conv_params *window = &layer->window;
    simmer_patch *patch = (simmer_patch *)(void *)(arena + window->scratch_offset + layer->patch_list_offset);
    for (int32_t row = (height - 1) & ~1; row >= 0; row -= 2) {
        const int8_t *upper = simmer_get_row(arena, &window->output, (uint32_t)(y + row));
        const int8_t *lower =
            row + 1 < height ? simmer_get_row(arena, &window->output, (uint32_t)(y + row + 1)) : upper;
        for (int32_t column = width - layer->patch_width;;
             column = column > layer->patch_width ? column - layer->patch_width : 0) {
            patch->tile_offset = (uint32_t)(row / 2 * window->stride_y * layer->row_pair_stride +
                                            column * window->stride_x * 16);
            patch->upper_output =
                (uint32_t)(upper - (int8_t *)arena + (x + column) * window->output_channels);
            patch->lower_output =
                (uint32_t)(lower - (int8_t *)arena + (x + column) * window->output_channels);
            patch++;
            if (!column) {
                break;
            }
        }
    }
}

static void simmer_depthwise_compute_tile(const simmer_depthwise_layer *layer, uint8_t *arena, int32_t y,
                                          int32_t x, int32_t height, int32_t width)
{
    const simmer_conv_params *window = &layer->window;
    simmer_aliased_u32 *input_tile = (simmer_aliased_u32 *)(void *)(arena + window->scratch_offset);
    const int32_t top = y * window->stride_y - window->pad_top;
    const int32_t left = x * window->stride_x - window->pad_left;
    const int32_t columns = (width - 1) * window->stride_x + window->kernel_width;
    const int32_t first = left < 0 ? -left : 0;
    const int32_t end = left + columns > window->input_width ? window->input_width - left : columns;
    const int32_t pair_count = (height - 1) / 2 * window->stride_y + layer->patch_pair_count;
    const int32_t stride_words = layer->row_pair_stride >> 2;
    const int32_t input_row_count = (height - 1) * window->stride_y + window->kernel_height;

    /* The pad value is the same in every channel, so it is written once. */
    const uint32_t zero_halves = (uint16_t)window->input_zero_point * 0x00010001u;
    for (simmer_aliased_u32 *word = input_tile, *last = input_tile + pair_count * stride_words; word != last;
         word += 4) {
        word[0] = word[1] = word[2] = word[3] = zero_halves;
    }

    simmer_tile_row *rows =
        (simmer_tile_row *)(void *)(arena + window->scratch_offset + layer->row_table_offset);
    const uint32_t pad_pixel = window->scratch_offset + (uint32_t)layer->pad_pixel_offset;
    int32_t first_pair = pair_count;
    int32_t end_pair = 0;
    for (int32_t i = 0; i < 2 * pair_count; i++) {
        const int8_t *row =
            i < input_row_count && first < end ? simmer_get_input_row(window, arena, top + i) : 0;
        rows[i].offset =
            row ? (uint32_t)(row - (int8_t *)arena + (left + first) * window->input_channels) : pad_pixel;
        rows[i].stride = row ? (uint32_t)window->input_channels : 0;
        if (row) {
            first_pair = end_pair ? first_pair : i / 2;
            end_pair = i / 2 + 1;
        }
    }
    simmer_list_patches(layer, arena, y, x, height, width);

    const simmer_patch *patches =
        (const simmer_patch *)(const void *)(arena + window->scratch_offset + layer->patch_list_offset);
    const simmer_aliased_u32 *weights = (const simmer_aliased_u32 *)(const void *)layer->weights;
    simmer_aliased_u32 *expanded =
        (simmer_aliased_u32 *)(void *)(arena + window->scratch_offset + layer->expanded_offset);
    simmer_aliased_u32 *unpadded = input_tile + (end_pair ? first_pair * stride_words + 4 * first : 0);
    for (int32_t next = 0; next < window->input_channels; next += 4) {
        /* The last block of four channels may overlap the previous block. */
        const int32_t channel = next + 4 <= window->input_channels ? next : window->input_channels - 4;
        simmer_depthwise_widen(rows + 2 * first_pair, rows + 2 * end_pair, unpadded, end - first,
                               stride_words, arena + channel);
        for (int32_t i = 0; i < layer->depth_multiplier; i++, weights += layer->block_words) {
            layer->microkernel(input_tile, layer->expand ? layer->expand(window, expanded, weights) : weights,
                               (int8_t *)arena + channel * layer->depth_multiplier + i, patches);
        }
    }
}

SIMMER_WEAK void simmer_depthwise(const simmer_depthwise_layer *layer, uint8_t *arena, int first_row,
                                  int end_row)
{
    const int32_t width = layer->window.output_width;
    const uint32_t zero_points = (uint8_t)layer->window.input_zero_point * 0x01010101u;
    simmer_aliased_u32 *pad_pixel =
        (simmer_aliased_u32 *)(void *)(arena + layer->window.scratch_offset + layer->pad_pixel_offset);
    for (int32_t channel = 0; channel < layer->window.input_channels; channel += 4) {
        *pad_pixel++ = zero_points;
    }
    for (int32_t y = first_row; y < end_row; y += layer->stripe_height) {
        const int32_t height = end_row - y < layer->stripe_height ? end_row - y : layer->stripe_height;
        for (int32_t next = 0; next < width; next += layer->tile_width) {
            const int32_t x = next + layer->patch_width <= width ? next : width - layer->patch_width;
            simmer_depthwise_compute_tile(layer, arena, y, x, height,
                                          width - x < layer->tile_width ? width - x : layer->tile_width);
        }
    }
}
