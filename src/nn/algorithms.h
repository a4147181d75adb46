/* The arithmetic of torch.optim and timm.optim for one parameter. State is declared in the current
 * scope. The graph shares equal nodes, so scalars that parameters have in common are computed once
 * a step. */
#ifndef STEPC_NN_ALGORITHMS_H
#define STEPC_NN_ALGORITHMS_H

#include "stepc/ops.h"
#include "stepc/optim.h"

typedef enum {
    STEPC_ALGORITHM_SGD,
    STEPC_ALGORITHM_ADAM,
    STEPC_ALGORITHM_ADAMW,
    STEPC_ALGORITHM_RMSPROP,
    STEPC_ALGORITHM_ADAGRAD,
    STEPC_ALGORITHM_SPARSE_ADAM,
    STEPC_ALGORITHM_LARS,
    STEPC_ALGORITHM_LAMB,
    STEPC_ALGORITHM_COUNT,
} stepc_algorithm;

/* Values are float64 scalars. Those that an algorithm can do without may be NULL. */
typedef struct {
    stepc_algorithm algorithm;
    stepc_value *rate, *weight_decay, *epsilon;
    stepc_value *momentum, *dampening; /* SGD and LARS; RMSprop has the first. */
    stepc_value *beta1, *beta2;        /* Adam and its kin; the second is also RMSprop's alpha. */
    stepc_value *number;               /* Of this update, from 1. NULL counts for each parameter. */
    stepc_value *rate_decay;           /* Adagrad */
    stepc_value *trust_coeff;          /* LARS */
    stepc_value *peak_rate;            /* LAMB's corrected weight decay */
    stepc_value *gradient_share;       /* LAMB: what its limit on the norm leaves of a gradient. */
    double first_sum;                  /* Adagrad */
    bool starts_with_decay;            /* The weight decay is known not to be 0. */
    bool nesterov, amsgrad, centered, maximize, trust_clip, always_adapt;
    stepc_lamb_variant lamb;
} stepc_algorithm_settings;

const char *stepc_algorithm_name(stepc_algorithm algorithm);

/* Assigns the parameter in an inner scope with the algorithm's name, which reports read. */
void stepc_apply_algorithm(stepc_graph *g, stepc_trainable t, const stepc_algorithm_settings *s);

/* Adds the sum of x's squares to a float64 total, which may be NULL. */
stepc_value *stepc_add_squares(stepc_graph *g, stepc_value *total, stepc_value *x);

/* The factor that brings the root of `squares` down to `limit`, or 1. */
stepc_value *stepc_share_within(stepc_graph *g, stepc_value *squares, stepc_value *limit);

#endif
