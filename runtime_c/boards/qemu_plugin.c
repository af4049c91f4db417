/* A QEMU plugin, built for the host. For each call of one function, it counts how often each control-flow
 * edge between two basic blocks is taken. targets/meter.py converts the counts to cycles.
 *
 * It reads "profiler.in": the function's address, then the address and the end of each call instruction, in
 * order. It writes "profiler.out": for each call, a line for each edge, then "return".
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The part of QEMU's plugin interface that is used here. Distributions do not ship its header. */
struct qemu_plugin_tb;
#if PLUGIN_VERSION >= 7
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(struct qemu_plugin_tb *, void *), void *);
#else
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct qemu_plugin_tb *));
#endif
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *), int, void *);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
void *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);

int qemu_plugin_version = PLUGIN_VERSION;

#define MAX_CALL_SITES (1 << 18)
#define MAX_DEPTH 4096

typedef struct edge {
    struct block *to;
    uint64_t count;
    struct edge *next;
} edge;

typedef struct block {
    /* `returns_to` is 0 unless the block ends in a call. */
    uint64_t start, instructions, returns_to;
    edge *edges;
    struct block *next;
} block;

static uint64_t function_address, call_sites[MAX_CALL_SITES][2], return_stack[MAX_DEPTH];
static size_t call_site_count, depth;
static block caller_block, *blocks = &caller_block, *previous = &caller_block;
static int is_measuring;
static FILE *report;

static void *allocate_zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory) {
        abort();
    }
    return memory;
}

static void count_edge(block *from, block *to)
{
    edge *match = from->edges;
    while (match && match->to != to) {
        match = match->next;
    }
    if (!match) {
        match = allocate_zeroed(sizeof *match);
        *match = (edge){to, 0, from->edges};
        from->edges = match;
    }
    match->count++;
}

/* The last number of a line says whether the second block belongs to the call. */
static void report_edge(const block *from, const block *to, uint64_t edge_count, int is_in_call)
{
    fprintf(report, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %d\n", from->start,
            from->instructions, to->start, to->instructions, edge_count, is_in_call);
}

static void finish_call(const block *caller)
{
    report_edge(previous, caller, 1, 0);
    for (block *from = blocks; from; from = from->next) {
        for (edge *successor = from->edges; successor; successor = successor->next) {
            if (successor->count) {
                report_edge(from, successor->to, successor->count, 1);
                successor->count = 0;
            }
        }
    }
    fputs("return\n", report);
    fflush(report);
    is_measuring = 0;
}

/* Outside a call, a shadow stack knows where the next one will return to, even if it is a tail call. Inside,
 * the stack is frozen: code for Cortex-M0+ also uses its call instruction as a long jump, which never
 * returns. */
static void on_block(unsigned processor, void *data)
{
    block *current = data;
    const int has_returned = depth && current->start == return_stack[(depth - 1) % MAX_DEPTH];
    (void)processor;
    if (is_measuring && !has_returned) {
        count_edge(previous, current);
    } else {
        if (is_measuring) {
            finish_call(current);
        }
        if (has_returned) {
            depth--;
        } else if (previous->returns_to && current->start != previous->returns_to) {
            return_stack[depth++ % MAX_DEPTH] = previous->returns_to;
        }
        if (current->start == function_address) {
            is_measuring = 1;
            count_edge(&caller_block, current);
        }
    }
    previous = current;
}

static int compare_addresses(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Instruction sizes are not queried: QEMU 7 overstates that of the last Thumb instruction in a page. */
static void on_translation(struct qemu_plugin_tb *code, void *user_data)
{
    const size_t instructions = qemu_plugin_tb_n_insns(code);
    const uint64_t last = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(code, instructions - 1));
    const uint64_t *call = bsearch(&last, call_sites, call_site_count, sizeof *call_sites, compare_addresses);
    block *new_block = allocate_zeroed(sizeof *new_block);
    (void)user_data;
    new_block->start = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(code, 0));
    new_block->instructions = instructions;
    new_block->returns_to = call ? call[1] : 0;
    new_block->next = blocks;
    blocks = new_block;
    qemu_plugin_register_vcpu_tb_exec_cb(code, on_block, 0, new_block);
}

#if PLUGIN_VERSION < 7
static void on_translation_with_id(uint64_t id, struct qemu_plugin_tb *code)
{
    (void)id;
    on_translation(code, NULL);
}
#endif

int qemu_plugin_install(uint64_t id, const void *information, int argc, char **argv)
{
    FILE *request = fopen("profiler.in", "r");
    (void)information, (void)argc, (void)argv;
    report = fopen("profiler.out", "w");
    if (!request || !report || fscanf(request, "%" SCNu64, &function_address) != 1) {
        return 1;
    }
    while (call_site_count < MAX_CALL_SITES &&
           fscanf(request, "%" SCNu64 "%" SCNu64, call_sites[call_site_count],
                  call_sites[call_site_count] + 1) == 2) {
        call_site_count++;
    }
    fclose(request);
#if PLUGIN_VERSION >= 7
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, NULL);
#else
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation_with_id);
#endif
    return 0;
}
