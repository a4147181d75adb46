/* The usual optimizers, with torch.optim's arithmetic, for stepc_step_options.optimizer.
 *
 * The numbers in the options are the first values of hyperparameters, which stepc_state_set
 * changes between steps with no recompilation. Compiling again keeps a value that was set, unless
 * the option itself has changed. With the default prefix the names are:
 *
 *   all     optimizer.rate, optimizer.weight_decay, optimizer.warmup_steps
 *   cosine  optimizer.total_steps, optimizer.final_rate
 *   SGD     optimizer.momentum, unless it is compiled as 0
 *   AdamW   optimizer.beta1, optimizer.beta2, optimizer.epsilon
 *
 * Progress is kept in the int64 "optimizer.step", which counts updates, and for each parameter P
 * in "optimizer.momentum_buffer.P", or "optimizer.exp_avg.P" and "optimizer.exp_avg_sq.P". AdamW
 * corrects its bias by a count of its own, "optimizer.averaged_steps", so it can follow SGD.
 * The float64 output "optimizer.current_rate" is the scheduled rate that the last run used. */
#ifndef STEPC_OPTIM_H
#define STEPC_OPTIM_H

#include "stepc/step.h"

STEPC_BEGIN_API

typedef enum {
    STEPC_SCHEDULE_CONSTANT,
    STEPC_SCHEDULE_COSINE,
} stepc_schedule_kind;

/* Update t, counted from 0, uses rate * (t + 1) / warmup_steps while t < warmup_steps. Then the
 * rate is constant, or follows half a cosine to reach `final_rate` at t = total_steps and stay. */
typedef struct {
    stepc_schedule_kind kind;
    int64_t warmup_steps;
    int64_t total_steps; /* With the warm-up. Required for the cosine. */
    double final_rate;
} stepc_schedule;

/* What every optimizer takes. */
typedef struct {
    double rate;
    stepc_schedule schedule;
    double weight_decay;
    /* As timm does, decay no parameter that has fewer than two axes or is named "*.bias". */
    bool decay_skips_biases_and_norms;
    const char *prefix; /* Of the variables' names and the output's. NULL means "optimizer". */
} stepc_update_options;

typedef struct {
    stepc_update_options update; /* Weight decay is added to the gradient. */
    double momentum;             /* 0 compiles plain SGD, which keeps no buffers. */
    bool nesterov;               /* Needs momentum. */
} stepc_sgd_options;

typedef struct {
    stepc_update_options update; /* Weight decay shrinks the weights directly. 0 means none. */
    double beta1, beta2;         /* 0 means 0.9 and 0.999; stepc_state_set can make them 0. */
    double epsilon;              /* 0 means 1e-8. */
} stepc_adamw_options;

/* Both borrow `options` until stepc_compile, which reports values that are out of range. */
stepc_optimizer stepc_sgd(const stepc_sgd_options *options);
stepc_optimizer stepc_adamw(const stepc_adamw_options *options);

/* ---- torch.optim's parameter groups ----
 * Group i keeps its variables under "optimizer.i.", with PyTorch's names. The hyperparameters are
 * "lr" (at first 0.001), "weight_decay" (0), "momentum" (0.9), "dampening", "eps", "beta1", "beta2"
 * and "alpha". Each parameter P has its own state, such as "exp_avg.P" and the float32 "step.P".
 * With dampening, "has_momentum.P" is 0 until the first update. There is no schedule. */

typedef struct {
    const char *algorithm;         /* "sgd", "adam", "adamw" or "rmsprop" */
    const char *const *parameters; /* Whole names. Every trained parameter is in one group. */
    size_t parameter_count;
    bool has_momentum;            /* SGD and RMSprop */
    bool has_dampening, nesterov; /* SGD with momentum */
    bool amsgrad;                 /* Adam and AdamW */
    bool centered;                /* RMSprop */
    bool maximize;
} stepc_parameter_group;

typedef struct {
    const stepc_parameter_group *groups;
    size_t count;
} stepc_group_options;

/* Borrows `options` until stepc_compile. */
stepc_optimizer stepc_parameter_groups(const stepc_group_options *options);

/* Updates nothing, and makes the gradient of each parameter P the output "gradient.P". */
stepc_optimizer stepc_gradient_outputs(void);

STEPC_END_API

#endif
