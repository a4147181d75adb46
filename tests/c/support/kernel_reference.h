/* What each kind of kernel must compute, in scalar float64 loops. */
#ifndef STEPC_TESTS_SUPPORT_KERNEL_REFERENCE_H
#define STEPC_TESTS_SUPPORT_KERNEL_REFERENCE_H

#include "runtime/kernels/kernels.h"

/* Floats that each buffer spans, and the extent of the output's last axis. */
typedef struct {
    int64_t operands[2], output, columns;
} kernel_sizes;

typedef struct {
    double value;
    double magnitude; /* The sum of the terms' absolute values, which bounds rounding errors. */
} kernel_result;

kernel_sizes kernel_sizes_of(const stepc_problem *problem);

/* `results` starts as zeros. */
void kernel_reference(const stepc_problem *problem, const float *const operands[2],
                      kernel_result *results);

#endif
