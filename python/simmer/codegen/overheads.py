"""The cost of the code around the kernels, as arm-none-eabi-gcc -O2 compiles it."""

PROGRAM_FLASH_BYTES = 740
"""The public functions of NAME.c, with the checksum and the self-test."""
PROGRAM_CYCLES = 20
PROGRAM_STACK_BYTES = 64
OUTPUT_FLASH_BYTES = 8

LAYER_FLASH_BYTES = 32
"""A layer's entries in the tables of functions and of constants."""
PROGRAM_64_BIT_FLASH_BYTES, LAYER_64_BIT_FLASH_BYTES = 800, 80
"""The additional size of 64-bit pointers, longer instructions and unwind tables."""
CALL_FLASH_BYTES = 6
CALL_CYCLES = 18

MOVE_FLASH_BYTES = 32
MOVE_SHARED_CODE_BYTES = 96
MOVE_CYCLES_PER_BYTE = {"thumb1": 0.95, "thumb2": 0.9, "dsp": 0.9, "helium": 0.3, "neon": 0.2, "host": 0.1}

LABEL_FUNCTION_FLASH_BYTES = 24
LABEL_FLASH_BYTES = 8
"""A pointer, and the word that holds the null terminator."""
