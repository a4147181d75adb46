/* What optimizers share: their scope, step counter, schedule and hyperparameters. */
#ifndef STEPC_NN_UPDATE_H
#define STEPC_NN_UPDATE_H

#include "nn/algorithms.h"

/* Declares and advances an int64 counter. The result is the float64 count of earlier updates. */
stepc_value *stepc_update_counter(stepc_graph *g, const char *name);

/* Opens the optimizer's scope, which the caller pops, and advances its step counter. Fills in the
 * scheduled rate, its peak and the weight decay. */
stepc_algorithm_settings stepc_update_begin(stepc_graph *g, stepc_algorithm algorithm,
                                            const stepc_update_options *options);

/* Opens the scope "optimizer.<index>", or "<index>" within another group's. */
void stepc_update_enter_group(stepc_graph *g, size_t index);

/* A hyperparameter that is at least 0 and below `limit`, at compilation and at each step. */
stepc_value *stepc_update_hyperparameter(stepc_graph *g, const char *name, double initial,
                                         double limit);

/* The same, but a `given` value of 0 stands for `usual`. */
stepc_value *stepc_update_given_or_usual(stepc_graph *g, const char *name, double given,
                                         double usual, double limit);

/* Returns Adagrad's initial accumulator value, after refusing a bad one. */
double stepc_update_first_sum(stepc_graph *g, double value);

bool stepc_update_decays(const stepc_update_options *options, stepc_trainable trainable);

/* The output "<prefix>.<name>". */
void stepc_update_output(stepc_graph *g, const char *prefix, const char *name, stepc_value *value);

#endif
