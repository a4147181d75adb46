/* torch.optim's arithmetic for one parameter. State is declared in the current scope. The graph
 * shares equal nodes, so scalars that parameters have in common are computed once a step. */
#ifndef STEPC_NN_ALGORITHMS_H
#define STEPC_NN_ALGORITHMS_H

#include "stepc/ops.h"
#include "stepc/step.h"

/* Values are float64 scalars. Those that an algorithm can do without may be NULL. */
typedef struct {
    stepc_value *rate, *weight_decay, *epsilon;
    stepc_value *momentum, *dampening; /* SGD; RMSprop has the first. */
    stepc_value *beta1, *beta2;        /* Adam; the second is also RMSprop's alpha. */
    stepc_value *number;               /* Of this update, from 1. NULL counts for each parameter. */
    bool decouples_decay, nesterov, amsgrad, centered, maximize;
} stepc_algorithm_settings;

typedef void stepc_algorithm(stepc_graph *g, stepc_trainable t, const stepc_algorithm_settings *s);

stepc_algorithm stepc_apply_sgd, stepc_apply_adam, stepc_apply_rmsprop;

#endif
