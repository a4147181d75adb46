/* Laying out scratch memory. */
#ifndef STEPC_RUNTIME_KERNELS_LAYOUT_H
#define STEPC_RUNTIME_KERNELS_LAYOUT_H

#include "runtime/kernels/vector.h"

/* Returns the offset of a new region of scratch, which starts on a cache line. */
static inline int64_t stepc_reserve(int64_t *bytes, int64_t count, int64_t size)
{
    int64_t offset = *bytes;
    *bytes += stepc_round_up(count * size, STEPC_LINE_BYTES);
    return offset;
}

static inline int64_t stepc_reserve_floats(int64_t *bytes, int64_t count)
{
    return stepc_reserve(bytes, count, sizeof(float));
}

/* An odd number of cache lines, so that rows spread over all sets of the cache. */
static inline int64_t stepc_odd_pitch(int64_t floats)
{
    return (stepc_divide_up(floats, STEPC_LINE_FLOATS) | 1) * STEPC_LINE_FLOATS;
}

#endif
