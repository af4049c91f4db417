#include "simmer_im2col.h"

/* Staging is needed for a fused pool, which stages two rows, and for groups of fewer than four filters. */
SIMMER_WEAK void simmer_store_staged_output(const simmer_im2col_layer *layer, int8_t *output,
                                            const int8_t *staging_buffer, int32_t count)
{
    const int32_t output_channels = layer->window.output_channels;
    const int32_t words = layer->staging_stride / 4;
    const int32_t right = layer->window.is_pooled * words;
    const int32_t below = count * right;
    const int32_t stride = words + right;
    for (int32_t done = 0; done < layer->group_output_channels; done += 4) {
        const simmer_aliased_u32 *source = (const simmer_aliased_u32 *)(const void *)(staging_buffer + done);
        const int32_t bytes = layer->group_output_channels - done;
        for (int32_t position = 0, index = done; position < count * words;
             position += stride, index += output_channels) {
            const simmer_aliased_u32 *corner = source + position;
            const uint32_t maximum =
                right ? simmer_max_pool_s8x4(corner[0], corner[right], corner[below], corner[below + right])
                      : corner[0];
            if (bytes >= 4) {
                simmer_store_word(output + index, maximum);
                continue;
            }
            for (int32_t i = 0; i < bytes; i++) {
                output[index + i] = (int8_t)(maximum >> 8 * i);
            }
        }
    }
}
