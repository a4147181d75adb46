/* Reverse-mode differentiation. */
#ifndef STEPC_TRANSFORM_GRADIENTS_H
#define STEPC_TRANSFORM_GRADIENTS_H

#include "graph/node.h"
#include "stepc/step.h"

/* Appends the gradient of the scalar `loss` for every parameter, and lists the parameters in the
 * graph's memory. Those that the loss does not reach are left out with `allow_unused`, and else
 * fail the graph by name. */
const stepc_trainable *stepc_add_gradients(stepc_graph *g, stepc_value *loss, bool allow_unused,
                                           size_t *count);

#endif
