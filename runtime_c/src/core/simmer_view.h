/* Locates a tensor in the arena, stored in full or as a ring buffer of its latest rows. */
#ifndef SIMMER_VIEW_H
#define SIMMER_VIEW_H

#include <stdint.h>

#include "simmer_abi.h"

typedef struct {
    uint32_t offset;    /* Byte offset of the first stored row in the arena. */
    uint32_t row_bytes; /* Size of one row. */
    uint32_t ring_rows; /* Number of stored rows. Row y is stored at index y % ring_rows. */
} simmer_view;

static inline int8_t *simmer_get_row(uint8_t *arena, const simmer_view *view, uint32_t row)
{
    if (row >= view->ring_rows) {
        row %= view->ring_rows;
    }
    return (int8_t *)(arena + view->offset + row * view->row_bytes);
}

#endif
