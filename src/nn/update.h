/* What optimizers share: their scope, step counter, schedule and hyperparameters.
 *
 * Scalars stay float64, where 1 - 0.999^t is accurate, until stepc_update_scale meets a tensor. */
#ifndef STEPC_NN_UPDATE_H
#define STEPC_NN_UPDATE_H

#include "stepc/ops.h"
#include "stepc/optim.h"

/* Float64 scalars. */
typedef struct {

    stepc_value *rate; /* After the schedule. */
    stepc_value *weight_decay;
} stepc_update;

/* Declares and advances an int64 counter. The result is the float64 count of earlier updates. */
stepc_value *stepc_update_counter(stepc_graph *g, const char *name);

/* Opens the optimizer's scope, which the caller pops, and advances its step counter. */
stepc_update stepc_update_begin(stepc_graph *g, const stepc_update_options *options);

/* A hyperparameter that is at least 0 and below `limit`, at compilation and at each step. */
stepc_value *stepc_update_hyperparameter(stepc_graph *g, const char *name, double initial,
                                         double limit);

/* A float32 variable "<kind>.<parameter>" of the parameter's shape, at first zero. */
stepc_value *stepc_update_moment(stepc_graph *g, const char *kind, stepc_trainable trainable);

bool stepc_update_decays(const stepc_update_options *options, stepc_trainable trainable);

/* A float32 tensor times a float64 scalar, in float32 even if the tensor has no axes. */
stepc_value *stepc_update_scale(stepc_graph *g, stepc_value *tensor, stepc_value *scalar);

#endif
