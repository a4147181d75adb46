/* Max and sum pooling and their gradients. */
#ifndef STEPC_RUNTIME_KERNELS_POOLING_H
#define STEPC_RUNTIME_KERNELS_POOLING_H

#include "runtime/kernels/kernels.h"
#include "runtime/kernels/vector.h"

#define stepc_pooling_needs STEPC_PER_SET(stepc_pooling_needs)
#define stepc_pooling_run STEPC_PER_SET(stepc_pooling_run)

stepc_kernel_needs stepc_pooling_needs(const stepc_problem *problem, const stepc_caches *caches);
void stepc_pooling_run(const stepc_problem *problem, const stepc_caches *caches,
                       const stepc_kernel_call *call);

#endif
