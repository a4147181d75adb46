/* Sizes that depend on the batch, evaluated when it is known. */
#ifndef STEPC_RUNTIME_SIZE_H
#define STEPC_RUNTIME_SIZE_H

#include "stepc/shape.h"

/* -1 on overflow. */
static inline int64_t stepc_dim_at(stepc_dim dim, int64_t batch)
{
    int64_t size = dim.coefficient;
    for (int i = 0; i < dim.powers[STEPC_SYMBOL_BATCH]; i++)
        if (size < 0 || __builtin_mul_overflow(size, batch, &size))
            return -1;
    return size;
}

#endif
