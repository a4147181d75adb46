/* Transposing one square of vectors in registers. */
#ifndef STEPC_RUNTIME_KERNELS_TRANSPOSE_H
#define STEPC_RUNTIME_KERNELS_TRANSPOSE_H

#include "runtime/kernels/operand.h"

#define stepc_transpose STEPC_PER_SET(stepc_transpose)

/* to[j][to_offset + i] = from[i][from_offset + j] for each j below `read` and i below `written`.
 * Both are at most STEPC_LANES. All STEPC_LANES rows of `from` are read. */
void stepc_transpose(stepc_storage storage, const void *const *from, int64_t from_offset, int read,
                     float *const *to, int64_t to_offset, int written);

#endif
