/* Runs each case on inputs.bin. Writes to outputs.bin its output, then two int32: the first byte of the arena
 * that it corrupted (or -1) and the bytes of stack that it used. */
#include "kernel_harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUARD_VALUE 0x5A
#define TRAILING_GUARD_BYTES 64
#define STACK_FILL 0xC5A3E1B7u
#define STACK_FILL_WORDS 1024

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

static volatile uint32_t *stack_top;

__attribute__((always_inline)) static inline volatile uint32_t *get_stack_pointer(void)
{
    volatile uint32_t *pointer = 0;
#if defined(__arm__) || defined(__aarch64__)
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
#endif
    return pointer;
}

/* The profiler measures this function. The store after the call keeps it from being a tail call. */
__attribute__((noinline, used)) void call_kernel(const kernel_case *test_case, uint8_t *arena, int first_row,
                                                 int end_row)
{
    test_case->run(arena, first_row, end_row);
    stack_top = get_stack_pointer();
}

__attribute__((noinline)) static int32_t measure_stack_bytes(const kernel_case *test_case, uint8_t *arena,
                                                             int first_row, int end_row)
{
    volatile uint32_t *top = get_stack_pointer();
    for (int i = 1; top && i <= STACK_FILL_WORDS; i++) {
        top[-i] = STACK_FILL;
    }
    call_kernel(test_case, arena, first_row, end_row);
    int used_words = top ? STACK_FILL_WORDS : 0;
    while (used_words && top[-used_words] == STACK_FILL) {
        used_words--;
    }
    return top ? 4 * (int32_t)(stack_top - (top - used_words)) : 0;
}

static uint32_t get_view_bytes(const kernel_tensor *tensor)
{
    return tensor->view.row_bytes * tensor->view.ring_rows;
}

/* Copies the rows of the call's receptive field to each input's view, and fills the rest with 0x77. */
static void fill_inputs(const kernel_case *test_case, uint8_t *arena, uint8_t *const *values, int first_row,
                        int end_row)
{
    for (int i = 0; i < test_case->input_count; i++) {
        const kernel_tensor *input = &test_case->inputs[i];
        const int first = first_row * input->stride + input->first;
        const int end = (end_row - 1) * input->stride + input->first + input->extent;
        memset(arena + input->view.offset, 0x77, get_view_bytes(input));
        for (int y = first < 0 ? 0 : first; y < end && y < input->rows; y++) {
            memcpy(simmer_get_row(arena, &input->view, y), values[i] + y * input->view.row_bytes,
                   input->view.row_bytes);
        }
    }
}

static void run_case(const kernel_case *test_case, FILE *inputs, FILE *outputs)
{
    const uint32_t size = test_case->arena_bytes + TRAILING_GUARD_BYTES,
                   row_bytes = test_case->output.view.row_bytes;
    uint8_t *block = malloc(size + 16), *snapshot = malloc(size), *values[MAX_INPUTS] = {0};
    uint8_t *arena = block + (-(uintptr_t)block & 15);
    int32_t report[2] = {-1, 0};
    for (int i = 0; i < test_case->input_count; i++) {
        const size_t bytes = test_case->inputs[i].rows * test_case->inputs[i].view.row_bytes;
        values[i] = malloc(bytes);
        if (fread(values[i], 1, bytes, inputs) != bytes) {
            exit(1);
        }
    }
    for (int first = 0; first < test_case->output.rows; first += test_case->call_rows) {
        const int end = first + test_case->call_rows < test_case->output.rows ? first + test_case->call_rows
                                                                              : test_case->output.rows;
        memset(arena, GUARD_VALUE, size);
        fill_inputs(test_case, arena, values, first, end);
        memcpy(snapshot, arena, size);

        ASAN_POISON_MEMORY_REGION(arena, size);
        for (int i = 0; i < test_case->input_count; i++) {
            ASAN_UNPOISON_MEMORY_REGION(arena + test_case->inputs[i].view.offset,
                                        get_view_bytes(&test_case->inputs[i]));
        }
        ASAN_UNPOISON_MEMORY_REGION(arena + test_case->output.view.offset,
                                    get_view_bytes(&test_case->output));
        ASAN_UNPOISON_MEMORY_REGION(arena + test_case->scratch_offset,
                                    test_case->arena_bytes - test_case->scratch_offset);
        const int32_t stack = measure_stack_bytes(test_case, arena, first, end);
        ASAN_UNPOISON_MEMORY_REGION(arena, size);

        report[1] = stack > report[1] ? stack : report[1];
        for (int y = first; y < end; y++) {
            fwrite(simmer_get_row(arena, &test_case->output.view, y), 1, row_bytes, outputs);
            memcpy(simmer_get_row(arena, &test_case->output.view, y),
                   simmer_get_row(snapshot, &test_case->output.view, y), row_bytes);
        }
        memset(arena + test_case->scratch_offset, GUARD_VALUE,
               test_case->arena_bytes - test_case->scratch_offset);
        if (report[0] < 0 && memcmp(arena, snapshot, size)) {
            for (report[0] = 0; arena[report[0]] == snapshot[report[0]]; report[0]++) {
            }
        }
    }
    fwrite(report, sizeof report, 1, outputs);
    for (int i = 0; i < test_case->input_count; i++) {
        free(values[i]);
    }
    free(snapshot);
    free(block);
}

int main(void)
{
    FILE *inputs = fopen("inputs.bin", "rb"), *outputs = fopen("outputs.bin", "wb");
    for (int i = 0; i < case_count; i++) {
        run_case(&cases[i], inputs, outputs);
        puts("case done");
        fflush(stdout);
    }
    fclose(inputs);
    return fclose(outputs);
}
