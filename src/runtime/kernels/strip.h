/* The innermost level of every dense product: a few rows of A times a block of packed B. Sums stay
 * in registers, values of A are broadcast from wherever they lie, and B streams from level 2. */
#ifndef STEPC_RUNTIME_KERNELS_STRIP_H
#define STEPC_RUNTIME_KERNELS_STRIP_H

#include <stdbool.h>

#include "runtime/kernels/panels.h"

#define stepc_strip_multiply STEPC_PER_SET(stepc_strip_multiply)

enum {
    STEPC_STRIP_ROWS = 6
};

/* A stretch of the reduction along which each row of A is contiguous. */
typedef struct {
    const void *rows[STEPC_STRIP_ROWS]; /* Floats, by the time the strip is multiplied. */
    int64_t panel_row, length;
} stepc_segment;

/* Cache lines that later strips need. A strip requests them one by one between its multiplications,
 * which hides the wait for memory. */
typedef struct {
    uint64_t *lines; /* Addresses. */
    int64_t count, capacity;
} stepc_lookahead;

typedef struct {
    /* A is either a list of segments, */
    const stepc_segment *segments;
    int64_t segment_count;
    /* or, if `columns` is set, transposed: element (row, k) is columns[k][first_row + row]. */
    const void *const *columns;
    int64_t first_row;

    float *outputs[STEPC_STRIP_ROWS]; /* NULL for a row that is not wanted. */
    bool accumulates;
    stepc_lookahead lookahead;
} stepc_strip;

void stepc_strip_multiply(const stepc_strip *strip, const stepc_panels *b);

/* Adds the lines of `count` rows that are `bytes` long, or of as many as fit. */
static inline void stepc_lookahead_add(stepc_lookahead *lookahead, const void *const *rows,
                                       int64_t count, int64_t bytes)
{
    typedef uint64_t addresses __attribute__((vector_size(STEPC_LANES * 4), aligned(8)));
    static const uint64_t line_offsets[] = {0, 64, 128, 192, 256, 320, 384, 448};
    int64_t row_lines = stepc_divide_up(bytes, STEPC_LINE_BYTES), used = lookahead->count;
    int64_t last_start = lookahead->capacity - row_lines - STEPC_LANES / 2;
    uint64_t *lines = lookahead->lines;
    for (int64_t r = 0; r < count && used <= last_start; r++, used += row_lines) {
        addresses next = *(const addresses *)line_offsets + (uintptr_t)rows[r];
        for (int64_t i = 0; i < row_lines; i += STEPC_LANES / 2, next += STEPC_LANES / 2 * 64)
            *(addresses *)(lines + used + i) = next;
    }
    lookahead->count = used;
}

#endif
