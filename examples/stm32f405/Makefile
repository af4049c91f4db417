# make FIRMWARE=path/to/out/firmware [PHOTO=photo.c], for an output made with --name oven --target cortex-m4.
FIRMWARE ?= out/firmware

CC = arm-none-eabi-gcc
OBJCOPY = arm-none-eabi-objcopy
CFLAGS = -mthumb -mcpu=cortex-m4 -mfloat-abi=soft -O2 -std=c99 -Wall -Wextra -I$(FIRMWARE)
LDFLAGS = -nostartfiles -T stm32f405.ld

COMMON = startup.c uart.c stm32f405.ld $(wildcard *.h $(FIRMWARE)/*.h $(FIRMWARE)/simmer_*.c) $(FIRMWARE)/oven.c

all: classify.elf classify.bin agent.elf agent.bin

classify.elf: sensor.c $(PHOTO)
classify.elf: CFLAGS += $(if $(PHOTO),-DSENSOR_HAS_PHOTO)

classify.elf agent.elf: %.elf: %.c $(COMMON)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.c,$^) -o $@

%.bin: %.elf
	$(OBJCOPY) -O binary $< $@

clean:
	$(RM) classify.elf classify.bin agent.elf agent.bin

.PHONY: all clean
