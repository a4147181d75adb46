/* Hands each problem to its family of kernels. */
#include "runtime/kernels/kernels.h"
#include "runtime/kernels/vector.h"

#define QUOTE(name) QUOTE_TOKEN(name)
#define QUOTE_TOKEN(name) #name

const stepc_kernel_set STEPC_PER_SET(stepc_kernels) = {
    .name = QUOTE(STEPC_SET),
    .lanes = STEPC_LANES,
};
