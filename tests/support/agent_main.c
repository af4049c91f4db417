/* The agent of "oven" on standard input and output, in hexadecimal. It answers each line with one line, so
 * that a test needs no timeout. Its cycle counter adds 1000 per read, and starts just before it wraps. The
 * argument is the arena's size minus OVEN_ARENA_BYTES. */
#include <stdio.h>
#include <stdlib.h>

#include "oven_agent.h"

static int read_byte(void *clock)
{
    unsigned byte;
    int next;

    (void)clock;
    while ((next = getchar()) == '\n') {
        putchar('\n');
        fflush(stdout);
    }
    ungetc(next, stdin);
    return scanf("%2x", &byte) == 1 ? (int)byte : -1;
}

static void write_byte(void *clock, uint8_t byte)
{
    (void)clock;
    printf("%02x", byte);
}

static uint32_t read_cycles(void *clock)
{
    return *(uint32_t *)clock += 1000;
}

int main(int argc, char **argv)
{
    const size_t size = (size_t)(OVEN_ARENA_BYTES + (argc > 1 ? atoi(argv[1]) : 0));
    uint32_t clock = UINT32_MAX - 1500;
    const simmer_link link = {read_byte, write_byte, read_cycles, &clock};
    void *const arena = calloc(size, 1);
    const simmer_status status = oven_agent_serve(&link, arena, size);

    free(arena);
    return status;
}
