/* Convolution with one filter for each channel, and its two gradients. */
#ifndef STEPC_RUNTIME_KERNELS_DEPTHWISE_H
#define STEPC_RUNTIME_KERNELS_DEPTHWISE_H

#include "runtime/kernels/kernels.h"
#include "runtime/kernels/vector.h"

#define stepc_is_depthwise STEPC_PER_SET(stepc_is_depthwise)
#define stepc_depthwise_needs STEPC_PER_SET(stepc_depthwise_needs)
#define stepc_depthwise_run STEPC_PER_SET(stepc_depthwise_run)

/* Takes a problem of any kind. */
bool stepc_is_depthwise(const stepc_problem *problem);

stepc_kernel_needs stepc_depthwise_needs(const stepc_problem *problem, const stepc_caches *caches);
void stepc_depthwise_run(const stepc_problem *problem, const stepc_caches *caches,
                         const stepc_kernel_call *call);

#endif
