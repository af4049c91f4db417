/* Copies evenly spaced runs of bytes. The source and the target must not overlap. */
#ifndef SIMMER_COPY_H
#define SIMMER_COPY_H

#include <stdint.h>

#include "simmer_abi.h"

typedef struct {
    int32_t count;         /* Number of runs. */
    int32_t length;        /* Bytes in each run. */
    int32_t target_stride; /* Bytes between runs in the target. */
    int32_t source_stride; /* Bytes between runs in the source, which may be 0 or negative. */
} simmer_runs;

/* The planner counts this size for each copy in flash. */
SIMMER_ASSERT_SIZE(simmer_runs, 16);

/* `target` and `source` address the first run, and need no alignment. Bytes between runs are unchanged. */
void simmer_copy(const simmer_runs *runs, int8_t *target, const int8_t *source);

#endif
