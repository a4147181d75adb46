/* What optimizers share: their scope, step counter, schedule and hyperparameters. */
#ifndef STEPC_NN_UPDATE_H
#define STEPC_NN_UPDATE_H

#include "nn/algorithms.h"
#include "stepc/optim.h"

/* Declares and advances an int64 counter. The result is the float64 count of earlier updates. */
stepc_value *stepc_update_counter(stepc_graph *g, const char *name);

/* Opens the optimizer's scope, which the caller pops, and advances its step counter. Fills in the
 * scheduled rate and the weight decay. */
stepc_algorithm_settings stepc_update_begin(stepc_graph *g, const stepc_update_options *options);

/* A hyperparameter that is at least 0 and below `limit`, at compilation and at each step. */
stepc_value *stepc_update_hyperparameter(stepc_graph *g, const char *name, double initial,
                                         double limit);

bool stepc_update_decays(const stepc_update_options *options, stepc_trainable trainable);

/* The output "<prefix>.<name>". */
void stepc_update_output(stepc_graph *g, const char *prefix, const char *name, stepc_value *value);

#endif
