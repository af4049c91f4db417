#include "simmer_pool.h"
#include "simmer_simd.h"

SIMMER_WEAK void simmer_sum(int32_t *sums, const simmer_vectors *vectors, int overwrite)
{
    const int32_t channels = vectors->channels;
    const int32_t stride = vectors->stride;
    const int32_t end_offset = vectors->count * stride;
    const int32_t keep_mask = overwrite ? 0 : -1;
    const int8_t *const first = vectors->first;
    int32_t channel = 0;

#ifdef SIMMER_HAS_SIMD_POOLING
    channel = simmer_simd_sum(sums, vectors, overwrite);
#else
    for (; channel + 4 <= channels; channel += 4) {
        int32_t *const block = sums + channel;
        int32_t sum0 = block[0] & keep_mask;
        int32_t sum1 = block[1] & keep_mask;
        int32_t sum2 = block[2] & keep_mask;
        int32_t sum3 = block[3] & keep_mask;
        for (int32_t index = channel; index < end_offset; index += stride) {
            const int8_t *const values = first + index;
            sum0 += values[0];
            sum1 += values[1];
            sum2 += values[2];
            sum3 += values[3];
        }
        block[0] = sum0;
        block[1] = sum1;
        block[2] = sum2;
        block[3] = sum3;
    }
#endif
    for (; channel < channels; channel++) {
        int32_t sum = sums[channel] & keep_mask;
        for (int32_t index = channel; index < end_offset; index += stride) {
            sum += first[index];
        }
        sums[channel] = sum;
    }
}
