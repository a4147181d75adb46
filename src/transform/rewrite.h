/* Passes that rebuild a graph node by node. Each returns a new graph, which carries the error if
 * there was one, and keeps every input, variable and effect in its order. */
#ifndef STEPC_TRANSFORM_REWRITE_H
#define STEPC_TRANSFORM_REWRITE_H

#include "graph/node.h"

/* *tracked, a value of `source` or NULL, becomes the same value of the copy. */
stepc_graph *stepc_copy_graph(const stepc_graph *source, stepc_value **tracked);

/* Replaces composites by primitives. */
stepc_graph *stepc_decompose(const stepc_graph *source);

/* Drops what no effect depends on. */
stepc_graph *stepc_prune(const stepc_graph *source);

#endif
