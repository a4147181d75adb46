/* The innermost level of every dense product: a few rows of A times a block of packed B. Sums stay
 * in registers, values of A are broadcast from wherever they lie, and B streams from level 2. */
#ifndef STEPC_RUNTIME_KERNELS_STRIP_H
#define STEPC_RUNTIME_KERNELS_STRIP_H

#include <stdbool.h>

#include "runtime/kernels/panels.h"

#define stepc_strip_multiply STEPC_PER_SET(stepc_strip_multiply)

enum {
    STEPC_STRIP_ROWS = 6,
    STEPC_LINE_FLOATS = 16, /* In a cache line. */
};

/* A stretch of the reduction along which each row of A is contiguous. */
typedef struct {
    const float *rows[STEPC_STRIP_ROWS];
    int64_t panel_row, length;
} stepc_segment;

/* Cache lines that later strips need. A strip requests them one by one between its multiplications,
 * which hides the wait for memory. */
typedef struct {
    const float **lines;
    int64_t count, capacity;
} stepc_lookahead;

typedef struct {
    /* A is either a list of segments, */
    const stepc_segment *segments;
    int64_t segment_count;
    /* or, if `columns` is set, transposed: element (row, k) is columns[k][first_row + row]. */
    const float *const *columns;
    int64_t first_row;

    float *outputs[STEPC_STRIP_ROWS]; /* NULL for a row that is not wanted. */
    bool accumulates;
    stepc_lookahead lookahead;
} stepc_strip;

void stepc_strip_multiply(const stepc_strip *strip, const stepc_panels *b);

/* What does not fit is dropped. */
static inline void stepc_lookahead_add(stepc_lookahead *lookahead, const float *from,
                                       int64_t floats)
{
    int64_t count = stepc_lesser(stepc_divide_up(floats, STEPC_LINE_FLOATS),
                                 lookahead->capacity - lookahead->count);
    const float **lines = lookahead->lines + lookahead->count;
    for (int64_t i = 0; i < count; i++)
        lines[i] = from + i * STEPC_LINE_FLOATS;
    lookahead->count += count;
}

#endif
