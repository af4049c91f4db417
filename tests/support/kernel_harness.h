/* The table of cases that kernel_tester.py writes. */
#include "simmer_view.h"

#define MAX_INPUTS 4

typedef struct {
    simmer_view view;
    int rows;
    /* The receptive field of an output row in an input. */
    int stride, first, extent;
} kernel_tensor;

typedef struct {
    void (*run)(uint8_t *arena, int first_row, int end_row);
    uint32_t arena_bytes, scratch_offset;
    int call_rows, input_count;
    kernel_tensor inputs[MAX_INPUTS], output;
} kernel_case;

extern const kernel_case cases[];
extern const int case_count;
