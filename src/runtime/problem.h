/* A kernel's problem before the batch size is known. */
#ifndef STEPC_RUNTIME_PROBLEM_H
#define STEPC_RUNTIME_PROBLEM_H

#include "runtime/kernels/kernels.h"
#include "stepc/shape.h"

enum {
    STEPC_MAX_OPEN_FIELDS = 16
};

typedef struct {
    stepc_problem fixed;
    bool swaps_operands; /* The kernel takes the second operand first. */
    /* Fields of `fixed`, all int64_t, to fill in for each batch size. */
    int open_count;
    struct {
        size_t offset;
        stepc_dim size;
    } open[STEPC_MAX_OPEN_FIELDS];
} stepc_open_problem;

static inline void stepc_open_field(stepc_open_problem *problem, int64_t *field, stepc_dim size)
{
    problem->open[problem->open_count].offset = (size_t)((char *)field - (char *)&problem->fixed);
    problem->open[problem->open_count++].size = size;
}

#endif
