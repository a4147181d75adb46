/* Parts of a tensor along one axis, for gradients and lowering. */
#ifndef STEPC_GRAPH_OPS_PIECES_H
#define STEPC_GRAPH_OPS_PIECES_H

#include "graph/op.h"

/* Of a slice or a concat node. */
static inline int stepc_axis_of(const stepc_node *node)
{
    return __builtin_ctz(node->attr.axes);
}

/* A tensor like x, but `length` long on `axis` and `value` everywhere. */
stepc_value *stepc_filler(stepc_graph *g, stepc_value *x, int axis, stepc_dim length, double value);

#endif
