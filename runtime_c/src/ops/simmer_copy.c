#include "simmer_copy.h"
#include "simmer_view.h"

SIMMER_WEAK void simmer_copy(const simmer_runs *runs, int8_t *target, const int8_t *source)
{
    const simmer_runs shape = *runs;

    if (shape.length == 1) {
        for (int32_t run = 0; run < shape.count; run++) {
            target[run * shape.target_stride] = source[run * shape.source_stride];
        }
        return;
    }
    for (int32_t run = 0; run < shape.count; run++) {
        int8_t *destination = target + run * shape.target_stride;
        const int8_t *cursor = source + run * shape.source_stride;
        const int8_t *const end = cursor + shape.length;

#if !defined(__arm__) || defined(__ARM_FEATURE_UNALIGNED)
        for (const int8_t *const unrolled_end = cursor + (shape.length & ~7); cursor != unrolled_end;
             cursor += 8, destination += 8) {
            const simmer_unaligned_u32 *const words = (const simmer_unaligned_u32 *)cursor;
            const uint32_t first = words[0];
            const uint32_t second = words[1];
            ((simmer_unaligned_u32 *)destination)[0] = first;
            ((simmer_unaligned_u32 *)destination)[1] = second;
        }
#endif
        while (cursor != end) {
            *destination++ = *cursor++;
        }
    }
}
