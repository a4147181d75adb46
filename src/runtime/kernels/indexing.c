/* A task owns a block of the output and visits its picks in order, so sums that repeat a position
 * need no locks and give the same bits on any pool. */
#include "runtime/kernels/indexing.h"

#include <string.h>

enum {
    TASK_ELEMENTS = 16384,
    WIDEST_BLOCK = 256
};

typedef struct {
    const stepc_index_problem *shape;
    const stepc_kernel_call *call;
    /* A gather or put cuts its lines, [outer * picks], and a scatter [outer] and its columns. */
    int64_t lines, task_lines, blocks;
} plan;

static plan plan_for(const stepc_problem *problem, const stepc_kernel_call *call)
{
    const stepc_index_problem *shape = &problem->index;
    plan p = {.shape = shape, .call = call, .lines = shape->outer * shape->picks, .blocks = 1};
    int64_t line_elements = shape->inner;
    if (problem->kind == STEPC_KERNEL_SCATTER_ADD) {
        p.lines = shape->outer;
        p.blocks = stepc_divide_up(shape->inner, WIDEST_BLOCK);
        line_elements = (shape->rows + shape->picks) * stepc_lesser(shape->inner, WIDEST_BLOCK);
    }
    p.task_lines = TASK_ELEMENTS / stepc_greater(line_elements, 1) + 1;
    return p;
}

static int64_t task_count(const plan *p)
{
    return stepc_divide_up(p->lines, p->task_lines) * p->blocks;
}

/* The step's check reports a bad position, but may run after this kernel. */
static int64_t row_at(const plan *p, int64_t outer, int64_t pick, int64_t column)
{
    const int64_t *strides = p->shape->position_strides;
    const int64_t *positions = (const void *)p->call->operands[1];
    int64_t row = positions[outer * strides[0] + pick * strides[1] + column * strides[2]];
    return stepc_lesser(stepc_greater(row, 0), p->shape->rows - 1);
}

STEPC_INLINE void gather_line(const plan *p, int64_t line, int64_t bytes)
{
    const stepc_index_problem *shape = p->shape;
    const int64_t *strides = shape->value_strides;
    int64_t outer = line / shape->picks, pick = line % shape->picks;
    const char *table = (const char *)p->call->operands[0] + outer * strides[0] * bytes;
    char *to = (char *)p->call->output + line * shape->inner * bytes;
    if (shape->inner > 1 && shape->position_strides[2] == 0 && strides[2] == 1) {
        memcpy(to, table + row_at(p, outer, pick, 0) * strides[1] * bytes,
               (size_t)(shape->inner * bytes));
        return;
    }
    for (int64_t c = 0; c < shape->inner; c++)
        memcpy(to + c * bytes,
               table + (row_at(p, outer, pick, c) * strides[1] + c * strides[2]) * bytes,
               (size_t)bytes);
}

static void gather_task(void *context, int64_t task, int thread)
{
    (void)thread;
    const plan *p = context;
    int64_t end = stepc_lesser((task + 1) * p->task_lines, p->lines);
    for (int64_t line = task * p->task_lines; line < end; line++) {
        if (p->shape->element_bytes == sizeof(float))
            gather_line(p, line, sizeof(float));
        else
            gather_line(p, line, p->shape->element_bytes);
    }
}

static void scatter_block(const plan *p, int64_t outer, int64_t begin, int64_t end)
{
    const stepc_index_problem *shape = p->shape;
    const int64_t *strides = shape->value_strides;
    float *table = p->call->output + outer * shape->rows * shape->inner;
    for (int64_t row = 0; row < shape->rows; row++)
        memset(table + row * shape->inner + begin, 0, (size_t)(end - begin) * sizeof(float));
    for (int64_t pick = 0; pick < shape->picks; pick++) {
        const float *from =
            (const float *)p->call->operands[0] + outer * strides[0] + pick * strides[1];
        int64_t c = begin;
        if (shape->position_strides[2] == 0 && strides[2] == 1) {
            float *to = table + row_at(p, outer, pick, 0) * shape->inner;
            for (; c + STEPC_LANES <= end; c += STEPC_LANES)
                stepc_store(to + c, stepc_load(to + c) + stepc_load(from + c));
        }
        for (; c < end; c++)
            table[row_at(p, outer, pick, c) * shape->inner + c] += from[c * strides[2]];
    }
}

static void scatter_task(void *context, int64_t task, int thread)
{
    (void)thread;
    const plan *p = context;
    int64_t first = task / p->blocks * p->task_lines, column = task % p->blocks * WIDEST_BLOCK;
    for (int64_t outer = first; outer < stepc_lesser(first + p->task_lines, p->lines); outer++)
        scatter_block(p, outer, column, stepc_lesser(column + WIDEST_BLOCK, p->shape->inner));
}

/* Its operands are dense, and its positions distinct and one for each pick. */
static void put_task(void *context, int64_t task, int thread)
{
    (void)thread;
    const plan *p = context;
    const stepc_index_problem *shape = p->shape;
    const int64_t *positions = p->call->operands[1];
    int64_t bytes = shape->inner * shape->element_bytes;
    int64_t end = stepc_lesser((task + 1) * p->task_lines, p->lines);
    for (int64_t line = task * p->task_lines; line < end; line++) {
        int64_t row = positions[line % shape->picks];
        if (row >= 0 && row < shape->rows)
            memcpy((char *)p->call->output + (line / shape->picks * shape->rows + row) * bytes,
                   (const char *)p->call->operands[0] + line * bytes, (size_t)bytes);
    }
}

/* A hash table is then at most half full. */
static int slot_bits(int64_t picks)
{
    int bits = 1;
    while (INT64_C(1) << bits < 2 * picks)
        bits++;
    return bits;
}

static void find_first(const stepc_index_problem *shape, const stepc_kernel_call *call)
{
    static const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    const int64_t *positions = call->operands[0];
    int64_t *firsts = (void *)call->output, *slots = call->shared_scratch;
    int64_t step = shape->position_strides[1];
    int bits = slot_bits(shape->picks);
    memset(slots, -1, sizeof *slots << bits);
    for (int64_t pick = 0; pick < shape->picks; pick++) {
        int64_t position = positions[pick * step];
        uint64_t slot = (uint64_t)position * golden_ratio >> (64 - bits);
        while (slots[slot] >= 0 && positions[slots[slot] * step] != position)
            slot = (slot + 1) & ((UINT64_C(1) << bits) - 1);
        if (slots[slot] < 0)
            slots[slot] = pick;
        firsts[pick] = slots[slot];
    }
}

stepc_kernel_needs stepc_indexing_needs(const stepc_problem *problem, const stepc_caches *caches)
{
    (void)caches;
    if (problem->kind == STEPC_KERNEL_FIND_FIRST)
        return (stepc_kernel_needs){.shared_bytes = (int64_t)sizeof(int64_t)
                                                    << slot_bits(problem->index.picks),
                                    .tasks = 1};
    plan p = plan_for(problem, NULL);
    return (stepc_kernel_needs){.tasks = task_count(&p)};
}

void stepc_indexing_run(const stepc_problem *problem, const stepc_caches *caches,
                        const stepc_kernel_call *call)
{
    (void)caches;
    plan p = plan_for(problem, call);
    if (problem->kind == STEPC_KERNEL_FIND_FIRST)
        find_first(&problem->index, call);
    else if (problem->kind == STEPC_KERNEL_PUT)
        stepc_pool_run(call->pool, task_count(&p), put_task, &p);
    else
        stepc_pool_run(call->pool, task_count(&p),
                       problem->kind == STEPC_KERNEL_GATHER ? gather_task : scatter_task, &p);
}
