/* Starts main() on an emulated Cortex-M machine, reports faults, and defines the hooks that instrumented code
 * calls. QEMU's memory starts as zeros, so there is no .bss to clear. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define FPU_AND_HELIUM (0xFu << 20)
#define STACKED_PC 6

extern char machine_stack_top[];
int main(void);

/* newlib's exit() calls it; the start-up files that define it are not linked. */
void _fini(void)
{
}

void machine_reset(void)
{
    COPROCESSOR_ACCESS |= FPU_AND_HELIUM; /* QEMU ignores this on a core that has neither. */
    __asm__ volatile("dsb\n isb" ::: "memory");
    exit(main());
}

static __attribute__((noreturn)) void report_failure(const char *cause, uintptr_t address)
{
    fflush(stdout);
    fprintf(stderr, "%s at 0x%lx\n", cause, (unsigned long)address);
    _Exit(EXIT_FAILURE);
}

void machine_report_fault(const uint32_t *frame)
{
    report_failure("processor fault", frame[STACKED_PC]);
}

__attribute__((naked)) static void handle_fault(void)
{
    __asm__("mrs r0, msp\n bl machine_report_fault");
}

/* The hooks of -fstack-protector. */
uintptr_t __stack_chk_guard = 0x5AFEC0DEu;

void __stack_chk_fail(void)
{
    report_failure("stack canary overwritten", (uintptr_t)__builtin_return_address(0));
}

/* The hooks of -finstrument-functions. Like a real profiler, they overwrite the caller-saved core registers.
 */
__attribute__((weak, naked)) void __cyg_profile_func_enter(__attribute__((unused)) void *function,
                                                           __attribute__((unused)) void *call_site)
{
    __asm__(".syntax unified\n movs r0, #1\n movs r1, #1\n movs r2, #1\n movs r3, #1\n mov ip, r0\n bx lr");
}

void __cyg_profile_func_exit(void *, void *) __attribute__((weak, alias("__cyg_profile_func_enter")));

/* No other handler is enabled, so every fault becomes a hard fault. */
__attribute__((used, section(".vectors"))) static const struct {
    void *stack_top;
    void (*reset)(void);
    void (*non_maskable_interrupt)(void);
    void (*hard_fault)(void);
} vectors = {machine_stack_top, machine_reset, handle_fault, handle_fault};
