#include "simmer_pool.h"

SIMMER_WEAK void simmer_sum_strided(int32_t *sums, const simmer_vectors *vectors, int overwrite,
                                    int32_t channel_stride)
{
    const simmer_vectors local_vectors = *vectors;

    for (int32_t channel = 0; channel < local_vectors.channels; channel++) {
        const int8_t *const first = local_vectors.first + channel * channel_stride;
        int32_t sum = overwrite ? 0 : sums[channel];

        for (int32_t index = 0; index != local_vectors.count * local_vectors.stride;
             index += local_vectors.stride) {
            sum += first[index];
        }
        sums[channel] = sum;
    }
}
