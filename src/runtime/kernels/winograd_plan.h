/* How a Winograd convolution is cut into tasks and steps.
 *
 * A step transforms a block of tiles x depth x columns in a thread's scratch and multiplies it.
 * Depth and columns are those of the stepc_product. A forward pass or input gradient sums over the
 * depth, so its task is a span of tiles by a block of columns. A weight gradient sums over the
 * tiles, so its task also has one block of the depth, and several spans are merged afterwards.
 *
 * Transforms cost less for each product the larger a block is. So blocks are as large as the cache
 * allows, and are narrowed only as far as the problem's threads need, and only along axes that are
 * not summed over. That changes no bit, and no part of an epilogue. */
#ifndef STEPC_RUNTIME_KERNELS_WINOGRAD_PLAN_H
#define STEPC_RUNTIME_KERNELS_WINOGRAD_PLAN_H

#include "runtime/kernels/blocking.h"
#include "runtime/kernels/winograd_tiles.h"

#define stepc_plan_winograd STEPC_PER_SET(stepc_plan_winograd)

enum {
    STEPC_SLICE_DEPTH = 16, /* Filters are packed and unpacked in slices this deep. */
    STEPC_MERGED_COLUMNS = 32,
};

/* Fields that end in _at are byte offsets into a thread's scratch. */
typedef struct {
    stepc_product product;
    int64_t groups, line_tiles;
    /* Spans are whole lines of tiles. A unit of that cut is one part for the epilogue. */
    stepc_cut spans, depth, columns;
    int64_t step_tiles; /* The most. */

    /* The matrices of the points: tiles x depth, depth x columns and tiles x columns. */
    int64_t inputs_at, filters_at, outputs_at, input_pitch, filter_pitch, output_pitch;
    int64_t held_at, zeros_at, zero_bytes, slice_at, lookahead_at, lookahead_lines, discarded_at;
    /* With several spans of a weight gradient, shared scratch holds their sums, as
     * [spans, groups, slices, taps, depth of the slice, partial_pitch]. */
    int64_t partial_pitch, partial_floats;
    stepc_kernel_needs needs;
} stepc_winograd_plan;

stepc_winograd_plan stepc_plan_winograd(const stepc_problem *problem, const stepc_caches *caches);

/* The steps of a span of `tiles`. Products that sum over tiles have no strips of them to fill. */
static inline stepc_cut stepc_winograd_chunks(const stepc_winograd_plan *plan, int64_t tiles)
{
    return stepc_cut_by_size(tiles, plan->product.is_transposed ? 1 : STEPC_STRIP_ROWS,
                             plan->step_tiles);
}

#endif
