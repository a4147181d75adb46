/* Where the elements of a tensor lie in memory, in symbolic sizes. */
#ifndef STEPC_GRAPH_STRIDES_H
#define STEPC_GRAPH_STRIDES_H

#include "graph/shape.h"

/* Elements between neighbours on each axis: 0 for a stretched axis, anything for one of size 1. */
typedef struct {
    stepc_dim of[STEPC_MAX_RANK];
} stepc_strides;

/* The axes of a tensor from the outermost in memory to the innermost. */
typedef struct {
    int axes[STEPC_MAX_RANK];
} stepc_order;

#define STEPC_ROW_MAJOR ((stepc_order){{0, 1, 2, 3, 4, 5, 6, 7}})
#define STEPC_CHANNELS_LAST ((stepc_order){{0, 2, 3, 1}})

/* The places that a walk over a tensor visits, as nested loops from the outermost. It is kept in
 * its shortest form, so equal walks compare equal however the tensor was reshaped or permuted. */
typedef struct {
    int count;
    struct {
        stepc_dim extent, stride;
    } loops[STEPC_MAX_RANK + 1];
} stepc_walk;

stepc_strides stepc_dense_strides(const stepc_shape *shape, stepc_order order);

/* The order that sorts `strides` from the largest. */
stepc_order stepc_order_of(const stepc_shape *shape, const stepc_strides *strides);

stepc_walk stepc_walk_of(const stepc_shape *shape, const stepc_strides *strides, stepc_order order);

/* Adds an innermost loop. */
void stepc_walk_append(stepc_walk *walk, stepc_dim extent, stepc_dim stride);

bool stepc_walk_equal(const stepc_walk *a, const stepc_walk *b);

/* Visits consecutive elements. */
bool stepc_walk_is_dense(const stepc_walk *walk);

/* Visits some element more than once. */
bool stepc_walk_repeats(const stepc_walk *walk);

/* Strides under which a row-major pass over `shape` is `walk`. False if there are none. */
bool stepc_walk_split(const stepc_walk *walk, const stepc_shape *shape, stepc_strides *strides);

#endif
