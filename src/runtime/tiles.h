/* Runs generated code over a matrix, and finishes its column reductions. */
#ifndef STEPC_RUNTIME_TILES_H
#define STEPC_RUNTIME_TILES_H

#include "runtime/plan.h"

typedef struct {
    int64_t segments, rows, columns; /* As in stepc_launch. */
    int64_t tile_rows, tile_columns;
    int64_t parts_per_segment;
} stepc_tiling;

/* Sets the last three fields, from the shape alone. */
void stepc_choose_tiles(stepc_tiling *tiling, bool needs_whole_rows, bool has_partials);

void stepc_run_tiles(stepc_pool *pool, const stepc_tiling *tiling, const stepc_epilogue *code);

/* Combines each segment's parts in order, in float64. The result is [segments, columns]; for
 * moments, the means and then the variances. */
void stepc_merge_partials(stepc_pool *pool, const stepc_tiling *tiling, stepc_reduction reduction,
                          const float *partials, float *result);

#endif
