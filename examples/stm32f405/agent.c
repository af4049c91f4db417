/* The firmware for `simmer verify --port`. */
#include "oven_agent.h"
#include "uart.h"

static uint8_t arena[OVEN_ARENA_BYTES] __attribute__((aligned(16)));

static int read_byte(void *context)
{
    (void)context;
    return uart_read();
}

static void write_byte(void *context, uint8_t byte)
{
    (void)context;
    uart_write(byte);
}

int main(void)
{
    const simmer_link link = {read_byte, write_byte, simmer_dwt_cycles, NULL};

    uart_start();
    return oven_agent_serve(&link, arena, sizeof arena);
}
