/* Half-open ranges of positions. */
#ifndef STEPC_RUNTIME_KERNELS_RANGE_H
#define STEPC_RUNTIME_KERNELS_RANGE_H

#include "runtime/kernels/vector.h"

typedef struct {
    int64_t begin, end;
} stepc_range;

static inline int64_t stepc_range_size(stepc_range range)
{
    return range.end - range.begin;
}

/* The part from 0 to `total`, which may be empty. */
static inline stepc_range stepc_range_clip(stepc_range range, int64_t total)
{
    int64_t begin = stepc_lesser(stepc_greater(range.begin, 0), total);
    return (stepc_range){begin, stepc_lesser(stepc_greater(range.end, begin), total)};
}

/* One of the pieces of `size` that `total` is cut into. */
static inline stepc_range stepc_range_piece(int64_t index, int64_t size, int64_t total)
{
    return (stepc_range){index * size, stepc_lesser((index + 1) * size, total)};
}

#endif
