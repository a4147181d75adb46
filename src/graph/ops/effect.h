/* Reading the assignments of a graph, whether to a whole variable or to some rows. */
#ifndef STEPC_GRAPH_OPS_EFFECT_H
#define STEPC_GRAPH_OPS_EFFECT_H

#include "graph/op.h"

static inline bool stepc_is_assignment(const stepc_node *node)
{
    return node->op == &stepc_op_assign || node->op == &stepc_op_assign_rows;
}

typedef struct {
    stepc_value *variable, *value;
    stepc_value *rows; /* NULL for the whole. */
} stepc_assignment;

static inline stepc_assignment stepc_assignment_of(const stepc_node *node)
{
    return (stepc_assignment){node->in[0], node->in[1],
                              node->op == &stepc_op_assign_rows ? node->in[2] : NULL};
}

#endif
