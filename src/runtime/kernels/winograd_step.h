/* The steps of a Winograd task, and the memory that they touch. */
#ifndef STEPC_RUNTIME_KERNELS_WINOGRAD_STEP_H
#define STEPC_RUNTIME_KERNELS_WINOGRAD_STEP_H

#include "runtime/kernels/winograd_plan.h"

#define stepc_winograd_step_at STEPC_PER_SET(stepc_winograd_step_at)
#define stepc_first_output STEPC_PER_SET(stepc_first_output)
#define stepc_winograd_look_ahead STEPC_PER_SET(stepc_winograd_look_ahead)

typedef struct {
    int64_t task, index;
    int64_t group, span;
    stepc_offsets offsets; /* Of the group. */
    stepc_range lines;     /* Of the span. */
    stepc_range tiles, depth, columns;
    int64_t filter_block; /* At least 0, and the same for steps with the same filters. */
    bool starts_sum, ends_sum, ends_task;
} stepc_winograd_step;

stepc_winograd_step stepc_winograd_step_at(const stepc_winograd_plan *plan, int64_t task,
                                           int64_t index);

/* The first output pixel of a line of tiles. Lines are counted through all images. */
int64_t stepc_first_output(const stepc_patches *a, int64_t line);

/* Lists what the transforms after a step's products will touch: its results, and the operands of
 * the next step. */
void stepc_winograd_look_ahead(const stepc_winograd_plan *plan, const stepc_kernel_call *call,
                               const stepc_winograd_step *s, stepc_lookahead *lines);

#endif
