/* STM32F405xG: 1 MiB of flash and 128 KiB of SRAM. The 64 KiB of core-coupled memory are left free. */
MEMORY
{
    flash (rx) : ORIGIN = 0x08000000, LENGTH = 1024K
    ram (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}

ENTRY(reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash

    /* The stack has the lowest addresses, so that an overflow faults and does not corrupt the arena. */
    .stack (NOLOAD) : { . += 4K; stack_top = .; } > ram

    .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > ram AT > flash
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > ram AT > ram
}
