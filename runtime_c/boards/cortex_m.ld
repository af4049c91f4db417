/* The layout on an emulated Cortex-M machine. The command line gives the addresses and sizes.
 * QEMU loads every section where it runs, so initialized data needs no copy at reset. */
MEMORY
{
    code (rx) : ORIGIN = machine_code, LENGTH = machine_code_bytes
    constants (r) : ORIGIN = machine_constants, LENGTH = machine_constants_bytes
    ram (rw) : ORIGIN = machine_ram, LENGTH = machine_ram_bytes
}

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) } > code
    .ARM.extab : { *(.ARM.extab*) } > code
    .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } > code
    .rodata : { *(.rodata*) } > constants
    .data : { *(.data*) } > ram
    /* picolibc's errno is thread-local. .tbss takes no addresses, so .bss starts by skipping its size. */
    .tdata : ALIGN(8) { *(.tdata*) } > ram
    .tbss : ALIGN(8) { *(.tbss*) } > ram
    machine_thread_storage = SIZEOF(.tdata) ? ADDR(.tdata) : ADDR(.tbss);
    .bss (NOLOAD) : { . += SIZEOF(.tbss) ? SIZEOF(.tbss) + 8 : 0; *(.bss*) *(COMMON) end = ALIGN(8); } > ram

    /* The C library's heap grows up from `end`, and the stack down toward it. */
    machine_stack_top = ORIGIN(ram) + LENGTH(ram);
    ASSERT(end + 0x30000 <= machine_stack_top, "region `ram' overflowed into the stack")
}
