/* Moves a tensor within the arena. The memmove of embedded C libraries copies overlapping ranges byte by
 * byte. */
#ifndef SIMMER_MOVE_H
#define SIMMER_MOVE_H

#include <stdint.h>

#include "simmer_abi.h"

/* `source`, `target` and `size` must be multiples of 16. The two ranges may overlap. */
void simmer_move(uint8_t *arena, uint32_t source, uint32_t target, uint32_t size);

#endif
