/* Large blocks that are refused up front, instead of killing the process when first touched. */
#ifndef STEPC_BACKEND_WORKSPACE_H
#define STEPC_BACKEND_WORKSPACE_H

#include <stdint.h>

#include "stepc/error.h"

typedef struct {
    int64_t bytes;       /* 0 sets no limit. */
    int64_t other_bytes; /* The part of it that is not the workspace's. */
} stepc_budget;

/* Start from {0}. */
typedef struct {
    char *data;
    int64_t bytes;
    stepc_budget budget;
} stepc_workspace;

/* Makes room for a step at `batch`, and keeps none of the contents. `bytes` is negative if it
 * overflowed. */
stepc_status stepc_workspace_reserve(stepc_workspace *workspace, int64_t bytes, int64_t batch,
                                     stepc_error *err);

/* The error for a batch whose bytes cannot be counted. */
stepc_status stepc_fail_unaddressable(int64_t batch, stepc_error *err);

/* Keeps the budget. */
void stepc_workspace_free(stepc_workspace *workspace);

#endif
