/* Drives a generated model on an emulated core: executes the file "commands" and writes the file "replies".
 * A command is three 32-bit words: the operation, an index or offset, and a size in bytes.
 * targets/device.py writes the commands and defines the HARNESS_ macros. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include HARNESS_HEADER

#define ARENA_BYTES HARNESS_MACRO(_ARENA_BYTES)

#define GUARD_BYTES 64
#define STACK_PROBE_BYTES 32768
#define FILL_BYTE 0xA5

enum {
    LOAD_INPUT,
    RUN,
    MEASURE_STACK,
    STEP,
    SEND_OUTPUT,
    SEND_ARENA,
    SEND_DETECTIONS
};

static struct {
    uint8_t below[GUARD_BYTES];
    uint8_t arena[ARENA_BYTES];
    uint8_t above[GUARD_BYTES];
} memory __attribute__((aligned(16)));

/* The model is called through pointers, so that no optimizer inlines it. */
static __typeof__(HARNESS_FUNCTION(_step)) *volatile const step = HARNESS_FUNCTION(_step);
#if HARNESS_DETECTIONS
static __typeof__(HARNESS_FUNCTION(_detect)) *volatile const detect = HARNESS_FUNCTION(_detect);
static simmer_detection detections[HARNESS_DETECTIONS];
static size_t detection_count;
#define RUN_MODEL() detect(memory.arena, ARENA_BYTES, detections, HARNESS_DETECTIONS, &detection_count)
#else
static __typeof__(HARNESS_FUNCTION(_run)) *volatile const run = HARNESS_FUNCTION(_run);
#define RUN_MODEL() run(memory.arena, ARENA_BYTES)
#endif

static void require(int condition, const char *message)
{
    if (!condition) {
        fprintf(stderr, "%s\n", message);
        exit(EXIT_FAILURE);
    }
}

static int is_guard_intact(const uint8_t *guard)
{
    return guard[0] == FILL_BYTE && memcmp(guard, guard + 1, GUARD_BYTES - 1) == 0;
}

/* Fills the stack below this frame with FILL_BYTE, runs the model, and finds the lowest byte that changed. */
static __attribute__((noinline)) uint32_t measure_stack_bytes(void)
{
    volatile uint8_t *top, *byte;
    simmer_status status;
#if defined(__x86_64__)
    __asm__ volatile("mov %%rsp, %0" : "=r"(top) : : "memory");
#else
    __asm__ volatile("mov %0, sp" : "=r"(top) : : "memory");
#endif
    for (byte = top; byte > top - STACK_PROBE_BYTES;) {
        *--byte = FILL_BYTE;
    }
    status = RUN_MODEL();
    while (byte < top && *byte == FILL_BYTE) {
        byte++;
    }
    require(status == SIMMER_OK, "the model returned an error status");
    require(byte > top - STACK_PROBE_BYTES, "the model used more than 32 KiB of stack");
    return ((uint32_t)(top - byte) + 3u) & ~3u;
}

static void write_reply(FILE *replies, const void *data, uint32_t bytes)
{
    const int is_written =
        fwrite(&bytes, sizeof bytes, 1, replies) && fwrite(data, 1, bytes, replies) == bytes;
    require(is_written, "could not write the replies");
}

static void execute_command(const uint32_t command[3], FILE *commands, FILE *replies)
{
    const uint32_t index = command[1], bytes = command[2];
    uint32_t stack_bytes;
    switch (command[0]) {
    case LOAD_INPUT:
        require(fread(HARNESS_FUNCTION(_input)(memory.arena), 1, bytes, commands) == bytes,
                "an input is truncated");
        break;
    case RUN:
        require(RUN_MODEL() == SIMMER_OK, "the model returned an error status");
        break;
    case MEASURE_STACK:
        stack_bytes = measure_stack_bytes();
        write_reply(replies, &stack_bytes, sizeof stack_bytes);
        break;
    case STEP:
        require(step(memory.arena, ARENA_BYTES, index) == SIMMER_OK, "a step returned an error status");
        break;
    case SEND_OUTPUT:
        write_reply(replies, HARNESS_FUNCTION(_output)(memory.arena, index), bytes);
        break;
    case SEND_ARENA:
        write_reply(replies, memory.arena + index, bytes);
        break;
#if HARNESS_DETECTIONS
    case SEND_DETECTIONS:
        write_reply(replies, detections, detection_count * sizeof *detections);
        break;
#endif
    }
    require(is_guard_intact(memory.below) && is_guard_intact(memory.above),
            "the model wrote outside its arena");
}

int main(void)
{
    FILE *commands = fopen("commands", "rb"), *replies = fopen("replies", "wb");
    uint32_t command[3];
    require(commands && replies, "could not open the commands or the replies");
    memset(&memory, FILL_BYTE, sizeof memory);
    while (fread(command, sizeof command, 1, commands)) {
        execute_command(command, commands, replies);
    }
    require(fclose(replies) == 0, "could not write the replies");
    return EXIT_SUCCESS;
}
