/* Gathering by position, and its transpose. */
#ifndef STEPC_RUNTIME_KERNELS_INDEXING_H
#define STEPC_RUNTIME_KERNELS_INDEXING_H

#include "runtime/kernels/kernels.h"
#include "runtime/kernels/vector.h"

#define stepc_indexing_needs STEPC_PER_SET(stepc_indexing_needs)
#define stepc_indexing_run STEPC_PER_SET(stepc_indexing_run)

stepc_kernel_needs stepc_indexing_needs(const stepc_problem *problem, const stepc_caches *caches);
void stepc_indexing_run(const stepc_problem *problem, const stepc_caches *caches,
                        const stepc_kernel_call *call);

#endif
