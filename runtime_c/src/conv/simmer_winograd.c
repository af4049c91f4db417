#include "simmer_winograd.h"

/* The part of a tile that is inside the output, after any pooling. */
typedef struct __attribute__((may_alias)) {
    uint32_t row_offsets[SIMMER_MAX_TILE_SIZE]; /* Byte offset of each row in the arena. */
    int32_t height;                             /* Number of valid rows. */
    int32_t width;                              /* Number of valid columns. */
} simmer_tile_position;

/* The generator reserves scratch memory of this size for each. */
SIMMER_ASSERT_SIZE(simmer_tile_position, 24);

/* Transforms the inputs of the tile at output row `y` and column `x`, and records its output position. */
__attribute__((noinline)) static void simmer_winograd_prepare_tile(const simmer_winograd_layer *layer,
                                                                   uint8_t *arena, simmer_aliased_u32 *points,
                                                                   simmer_tile_position *position, int32_t y,
                                                                   int32_t x, int32_t end_row)
{
    const simmer_conv_params *window = &layer->window;
    const int32_t is_pooled = window->is_pooled;
    const int32_t tile_size = layer->tile_size;
    const int32_t input_tile_size = tile_size + 2;
    const int32_t channels = window->input_channels;
    position->height = end_row - y < tile_size >> is_pooled ? end_row - y : tile_size >> is_pooled;
    position->width =
        (window->output_width - x < tile_size ? window->output_width - x : tile_size) >> is_pooled;
    for (int32_t i = 0; i < position->height; i++) {
        const int8_t *row = simmer_get_row(arena, &window->output, (uint32_t)(y + i));
        position->row_offsets[i] =
            (uint32_t)(row - (int8_t *)arena + (x >> is_pooled) * window->output_channels);
    }

    const int8_t *pixels[(SIMMER_MAX_TILE_SIZE + 2) * (SIMMER_MAX_TILE_SIZE + 2)];
    const int8_t **pixel = pixels;
    const int32_t left = (x - window->pad_left) * channels;
    const int32_t right = left + input_tile_size * channels;
    const uint32_t row_bytes = window->input.row_bytes;
    /* Inputs that no output depends on cancel, so any readable bytes can stand in for them. */
    const int8_t *pad_pixel = window->pad_values ? window->pad_values : (const int8_t *)layer->weights;
    for (int32_t i = 0; i < input_tile_size; i++) {
        const int is_needed = i < (position->height << is_pooled) + 2;
        const int8_t *row =
            is_needed ? simmer_get_input_row(window, arena, (y << is_pooled) - window->pad_top + i) : 0;
        if (row && left >= 0 && (uint32_t)right <= row_bytes) {
            const int8_t *next = row + left;
            pixel[0] = next;
            pixel[1] = next += channels;
            pixel[2] = next += channels;
            pixel[3] = next += channels;
            if (input_tile_size > 4) {
                pixel[4] = next += channels;
                pixel[5] = next + channels;
            }
            pixel += input_tile_size;
            continue;
        }
        const uint32_t limit = row ? row_bytes : 0;
        for (int32_t offset = left; offset != right; offset += channels) {
            *pixel++ = (uint32_t)offset < limit ? row + offset : pad_pixel;
        }
    }
    layer->transform_inputs(points, pixels, channels);
}

/* Stores four filters of a tile. `output` is the arena's address plus the index of the first filter. */
SIMMER_ALWAYS_INLINE void simmer_winograd_store(const simmer_winograd_layer *layer, uint8_t *output,
                                                const simmer_tile_position *position,
                                                const simmer_aliased_u32 *tile)
{
    const int32_t tile_size = layer->tile_size;
    const int32_t stride = layer->window.output_channels;
    const int32_t width = position->width;
    const uint32_t *row = position->row_offsets;
    const uint32_t *end = row + position->height;
    if (layer->window.is_pooled) {
        do {
            for (int32_t x = 0; x < width; x++) {
                const simmer_aliased_u32 *corner = tile + 2 * x;
                simmer_store_word(
                    output + *row + x * stride,
                    simmer_max_pool_s8x4(corner[0], corner[1], corner[tile_size], corner[tile_size + 1]));
            }
            tile += 2 * tile_size;
        } while (++row != end);
    } else if (width == 4) {
        do {
            uint8_t *target = output + *row;
            uint8_t *third = target + 2 * stride;
            const volatile simmer_aliased_u32 *source = tile;
            uint32_t a = source[0];
            uint32_t b = source[1];
            uint32_t c = source[2];
            uint32_t d = source[3];
            SIMMER_FORCE_REGISTERS(a, b, c, d, target, third);
            simmer_store_word(target, a);
            simmer_store_word(target + stride, b);
            simmer_store_word(third, c);
            simmer_store_word(third + stride, d);
            tile += 4;
        } while (++row != end);
    } else {
        do {
            uint8_t *target = output + *row;
            simmer_store_word(target, tile[0]);
            if (width > 1) {
                simmer_store_word(target + stride, tile[1]);
            }
            if (width > 2) {
                simmer_store_word(target + 2 * stride, tile[2]);
            }
            tile += tile_size;
        } while (++row != end);
    }
}

/* Computes every filter for `count` tiles whose inputs are transformed. */
__attribute__((noinline)) static void simmer_winograd_compute_batch(const simmer_winograd_layer *layer,
                                                                    uint8_t *arena, int32_t count)
{
    const simmer_conv_params *window = &layer->window;
    uint8_t *scratch = arena + window->scratch_offset;
    simmer_aliased_u32 *records = (simmer_aliased_u32 *)(void *)scratch;
    simmer_aliased_u32 *weight_points = (simmer_aliased_u32 *)(void *)(scratch + layer->weight_points_offset);
    const simmer_tile_position *positions =
        (const simmer_tile_position *)(const void *)(scratch + layer->tile_positions_offset);
    const simmer_aliased_u32 *weights = (const simmer_aliased_u32 *)(const void *)layer->weights;
    const int32_t input_tile_size = layer->tile_size + 2;
    const int32_t k_block_count = layer->k_block_count;
    for (int32_t next = 0; next < window->output_channels; next += 4) {
        const simmer_folded_requant_params *requant = (const simmer_folded_requant_params *)weights;
        weights += 16;
        for (int32_t phase = 0; 2 * phase < input_tile_size; phase++) {
            const simmer_aliased_u32 *points = weights + phase * 8 * input_tile_size * k_block_count;
            if (layer->transform_weights) {
                layer->transform_weights(weight_points, weights, k_block_count, phase);
            }
            layer->microkernel(records + 2 * input_tile_size * phase,
                               layer->transform_weights ? weight_points : points, (count + 1) / 2);
        }
        weights += (layer->transform_weights ? 18 : 4 * input_tile_size * input_tile_size) * k_block_count;

        /* The last block of four filters may overlap the previous block. */
        uint8_t *output = arena + (next + 4 <= window->output_channels ? next : window->output_channels - 4);
        simmer_aliased_u32 *sums = records;
        simmer_aliased_u32 tile[SIMMER_MAX_TILE_SIZE * SIMMER_MAX_TILE_SIZE];
        for (int32_t i = 0; i < count; i++) {
            layer->transform_outputs((int8_t *)tile, sums, requant);
            simmer_winograd_store(layer, output, positions + i, tile);
            sums += input_tile_size * input_tile_size * (i & 1 ? 4 + 2 * k_block_count : 4);
        }
    }
}

SIMMER_WEAK void simmer_winograd(const simmer_winograd_layer *layer, uint8_t *arena, int first_row,
                                 int end_row)
{
    const simmer_conv_params *window = &layer->window;
    simmer_aliased_u32 *records = (simmer_aliased_u32 *)(void *)(arena + window->scratch_offset);
    simmer_tile_position *positions =
        (simmer_tile_position *)(void *)(arena + window->scratch_offset + layer->tile_positions_offset);
    const int32_t points = (layer->tile_size + 2) * (layer->tile_size + 2);
    int32_t count = 0;
    for (int32_t y = first_row; y < end_row; y += layer->tile_size >> window->is_pooled) {
        for (int32_t x = 0; x < window->output_width; x += layer->tile_size) {
            if (count == layer->batch_size) {
                simmer_winograd_compute_batch(layer, arena, count);
                count = 0;
            }
            simmer_aliased_u32 *record = records + count / 2 * (8 + 2 * layer->k_block_count) * points;
            simmer_winograd_prepare_tile(layer, arena, record + (8 + count % 2) * points, positions + count,
                                         y, x, end_row);
            count++;
        }
    }
    if (count) {
        simmer_winograd_compute_batch(layer, arena, count);
    }
}
