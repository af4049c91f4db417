#include "simmer_elementwise.h"
#include "simmer_view.h"
#include "simmer_simd.h"

SIMMER_WEAK void simmer_lookup_table(const int8_t *table, int8_t *output, const int8_t *input, int32_t count)
{
    const uint8_t *index = (const uint8_t *)input;
    const int8_t *const end = output + count;

#ifdef SIMMER_HAS_SIMD_ELEMENTWISE
    const int32_t done = simmer_simd_lookup_table(table, output, index, count);
    output += done;
    index += done;
#endif
    for (const int8_t *const unrolled_end = output + ((end - output) & ~3); output != unrolled_end;
         output += 4, index += 4) {
        const int8_t first = table[index[0]];
        const int8_t second = table[index[1]];
        const int8_t third = table[index[2]];
        const int8_t fourth = table[index[3]];
        output[0] = first;
        output[1] = second;
        output[2] = third;
        output[3] = fourth;
    }
    while (output != end) {
        *output++ = table[*index++];
    }
}
