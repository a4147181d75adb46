/* The gradients of a tensor's slices. Padding each to the whole and adding them would cost a pass
 * over the whole for every slice, so those that do not overlap are laid side by side instead. */
#ifndef STEPC_TRANSFORM_PARTS_H
#define STEPC_TRANSFORM_PARTS_H

#include "graph/op.h"

/* A list in order of axis and start. NULL is empty. */
typedef struct stepc_part stepc_part;

/* Keeps `gradient`, that of the node's result, if the node is a slice without gaps. */
bool stepc_defer_part(stepc_graph *g, stepc_part **parts, const stepc_node *node,
                      stepc_value *gradient);

/* Removes some of the parts, and returns them as a gradient of the whole. */
stepc_value *stepc_join_parts(stepc_graph *g, stepc_part **parts);

#endif
