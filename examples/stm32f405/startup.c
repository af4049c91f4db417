/* The start-up code. The core stays on its internal 16 MHz oscillator, where flash needs no wait states. */
#include <stdint.h>
#include <string.h>

#include "uart.h"

extern char stack_top[], data_image[], data_start[], data_end[], bss_start[], bss_end[];
int main(void);

static void halt(void)
{
    for (;;) {
        __asm__ volatile("wfi");
    }
}

void reset(void)
{
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: allow the FPU */
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    memcpy(data_start, data_image, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    main();
    halt();
}

static void handle_fault(void)
{
    uart_print("fault\r\n");
    halt();
}

/* No interrupt is enabled, and every fault becomes a hard fault, so the table can end there. */
__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*reset)(void);
    void (*non_maskable_interrupt)(void);
    void (*hard_fault)(void);
} vectors = {stack_top, reset, handle_fault, handle_fault};
