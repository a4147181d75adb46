/* Passes that rebuild a graph node by node. Those that return a new graph hand any error on to it,
 * and keep every input and variable in its order. */
#ifndef STEPC_TRANSFORM_REWRITE_H
#define STEPC_TRANSFORM_REWRITE_H

#include "graph/node.h"

/* All zeros copies everything. */
typedef struct {
    /* If set, only the nodes that it accepts are rebuilt, with all that they read. */
    bool (*is_wanted)(const stepc_node *node, const void *context);
    /* If set, may build a node's results in its own way, from the rebuilt operands, and say so. */
    bool (*replace)(stepc_graph *g, const stepc_node *node, stepc_value *const *operands,
                    stepc_value **results, const void *context);
    const void *context;
    /* Values of the source, or NULL, that become the same values of the result. */
    stepc_value **tracked;
    size_t tracked_count;
} stepc_rewrite_rules;

/* Adds the nodes of `source` to `g`, which shares those that it has already. */
void stepc_rewrite_into(stepc_graph *g, const stepc_graph *source, stepc_rewrite_rules rules);

stepc_graph *stepc_rewrite(const stepc_graph *source, stepc_rewrite_rules rules);

/* The variable of `g` that a variable node of any graph declares. */
stepc_value *stepc_same_variable(stepc_graph *g, const stepc_node *variable);

/* Replaces composites by primitives. */
stepc_graph *stepc_decompose(const stepc_graph *source);

/* Drops what no effect depends on. */
stepc_graph *stepc_prune(const stepc_graph *source);

#endif
