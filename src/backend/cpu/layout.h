/* The memory order that the uses of each value would like it to have. */
#ifndef STEPC_BACKEND_CPU_LAYOUT_H
#define STEPC_BACKEND_CPU_LAYOUT_H

#include "backend/backend.h"

typedef struct {
    bool exists;
    stepc_order order;
} stepc_wish;

stepc_strides stepc_tensor_strides(const stepc_tensor *tensor);

/* By value; NULL without memory. Wishes start at variables, outputs and kernels, and travel
 * backward. They are what lets a weight's gradient be written in the weight's own order. */
const stepc_wish *stepc_collect_wishes(const stepc_job *job, stepc_region *region);

#endif
