#include "simmer_pool.h"

SIMMER_WEAK void simmer_average_pool(const simmer_pool_layer *layer, uint8_t *arena, int32_t *sums,
                                     int first_row, int end_row)
{
    const int32_t channels = layer->channels;

    for (int y = first_row; y < end_row; y++) {
        int8_t *output = simmer_get_row(arena, &layer->output, (uint32_t)y);
        int32_t top, left;
        const int32_t height = simmer_get_pool_span(&layer->y_axis, y, &top);

        for (int32_t x = 0; x < layer->output_width; x++) {
            simmer_vectors vectors = {0, channels, simmer_get_pool_span(&layer->x_axis, x, &left), channels};
            const uint32_t count = (uint32_t)(height * vectors.count);

            for (int32_t i = 0; count > 0 && i < height; i++) {
                vectors.first = simmer_get_row(arena, &layer->input, (uint32_t)(top + i)) + left * channels;
                simmer_sum(sums, &vectors, i == 0);
            }
            for (int32_t i = 0; i < channels; i++) {
                const int32_t sum = sums[i];
                const int32_t magnitude =
                    count ? (int32_t)(((uint32_t)(sum < 0 ? -sum : sum) + count / 2) / count) : 0;
                *output++ = (int8_t)(sum < 0 ? -magnitude : magnitude);
            }
        }
    }
}
