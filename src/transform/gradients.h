/* Reverse-mode differentiation. */
#ifndef STEPC_TRANSFORM_GRADIENTS_H
#define STEPC_TRANSFORM_GRADIENTS_H

#include "graph/node.h"
#include "stepc/step.h"

/* The trained parameters, in their graph's memory. Passes replace the gradients in place. */
typedef struct {
    stepc_trainable *at;
    size_t count;
} stepc_gradients;

/* Appends the gradient of the scalar `loss`, times `scale` unless that is NULL, for every parameter
 * that is not frozen. Those that the loss does not reach are left out with `allow_unused`, and else
 * fail the graph by name. The list is empty after a failure. */
stepc_gradients stepc_add_gradients(stepc_graph *g, stepc_value *loss, stepc_value *scale,
                                    const stepc_step_options *options);

/* Divides every gradient by a scalar. */
void stepc_divide_gradients(stepc_graph *g, stepc_gradients gradients, stepc_value *divisor);

#endif
