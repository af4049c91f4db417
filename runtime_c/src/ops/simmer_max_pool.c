#include "simmer_pool.h"
#include "simmer_simd.h"

/* Sets each channel of `output` to the maximum of that channel in `start` and in `vectors`. */
static void simmer_reduce_max(int8_t *output, const int8_t *start, const simmer_vectors *vectors)
{
    const int32_t channels = vectors->channels;
    const int32_t stride = vectors->stride;
    const int32_t end_offset = vectors->count * stride;
    const int8_t *const first = vectors->first;
    int32_t channel = 0;

#ifdef SIMMER_HAS_SIMD_POOLING
    channel = simmer_simd_max(output, start, vectors);
#endif
    for (; channel < channels; channel++) {
        int32_t maximum = start[channel];
        for (int32_t index = channel; index < end_offset; index += stride) {
            maximum = first[index] > maximum ? first[index] : maximum;
        }
        output[channel] = (int8_t)maximum;
    }
}

SIMMER_WEAK void simmer_max_pool(const simmer_pool_layer *layer, uint8_t *arena, int8_t *columns,
                                 int first_row, int end_row)
{
    const int32_t channels = layer->channels;

    for (int y = first_row; y < end_row; y++) {
        int8_t *const row = simmer_get_row(arena, &layer->output, (uint32_t)y);
        const int8_t *maximum = columns;
        int32_t top, left;
        const int32_t height = simmer_get_pool_span(&layer->y_axis, y, &top);
        simmer_vectors vectors = {0, (int32_t)layer->input.row_bytes, 1, (int32_t)layer->input.row_bytes};

        /* The vertical maximum comes first, because whole rows are long vectors even with few channels. */
        if (height > 0) {
            maximum = simmer_get_row(arena, &layer->input, (uint32_t)top);
        }
        for (int32_t i = 1; i < height; i++) {
            vectors.first = simmer_get_row(arena, &layer->input, (uint32_t)(top + i));
            simmer_reduce_max(columns, maximum, &vectors);
            maximum = columns;
        }
        vectors.channels = vectors.stride = channels;
        for (int32_t x = 0; x < layer->output_width; x++) {
            const int32_t width = simmer_get_pool_span(&layer->x_axis, x, &left);
            int8_t *const output = row + x * channels;
            if (width > 0 && height > 0) {
                vectors.count = width > 1 ? width - 1 : 1;
                vectors.first = maximum + (left + width - vectors.count) * channels;
                simmer_reduce_max(output, maximum + left * channels, &vectors);
            } else {
                for (int32_t i = 0; i < channels; i++) {
                    output[i] = INT8_MIN;
                }
            }
        }
    }
}
