#include "simmer_move.h"
#include "simmer_view.h"

typedef struct {
    uint32_t words[4]; /* Sixteen bytes, which one assignment copies. */
} __attribute__((may_alias)) simmer_move_block;

SIMMER_WEAK void simmer_move(uint8_t *arena, uint32_t source, uint32_t target, uint32_t size)
{
    const simmer_move_block *source_blocks = (const simmer_move_block *)(void *)(arena + source);
    simmer_move_block *target_blocks = (simmer_move_block *)(void *)(arena + target);
    const int32_t blocks = (int32_t)(size / sizeof *target_blocks);
    const int32_t direction = target < source ? 1 : -1;
    const int32_t end = direction > 0 ? blocks : -1;

    for (int32_t i = direction > 0 ? 0 : blocks - 1; i != end; i += direction) {
        target_blocks[i] = source_blocks[i];
    }
}
