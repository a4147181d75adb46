#include "runtime/kernels/operand.h"

enum {
    GROUP = 4 * STEPC_LANES
};

STEPC_INLINE void widen_row(stepc_storage storage, const void *from, int64_t length, float *to)
{
    int64_t i = 0;
    for (; i + GROUP <= length; i += GROUP) {
        STEPC_UNROLL
        for (int j = 0; j < GROUP; j += STEPC_LANES)
            stepc_store(to + i + j, stepc_read(storage, from, i + j));
    }
    for (; i + STEPC_LANES <= length; i += STEPC_LANES)
        stepc_store(to + i, stepc_read(storage, from, i));
    if (i == length)
        return;
    if (i > 0) /* Overlapping is faster than a partial vector. */
        stepc_store(to + length - STEPC_LANES, stepc_read(storage, from, length - STEPC_LANES));
    else
        stepc_store(to, stepc_read_first(storage, from, 0, (int)length));
}

STEPC_INLINE void widen_rows(stepc_storage storage, const void **rows, int64_t count,
                             int64_t length, const void *zeros, float *to, int64_t pitch)
{
    for (int64_t r = 0; r < count; r++, to += pitch) {
        if (rows[r] == zeros)
            continue;
        widen_row(storage, rows[r], length, to);
        rows[r] = to;
    }
}

void stepc_widen_rows(stepc_storage storage, const void **rows, int64_t count, int64_t length,
                      const void *zeros, float *to, int64_t pitch)
{
    STEPC_SPECIALIZE(widen_rows, storage, rows, count, length, zeros, to, pitch);
}
