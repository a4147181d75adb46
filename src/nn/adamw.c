/* torch.optim.AdamW. The graph shares equal nodes, so the scalars are computed once a step. */
#include <math.h>

#include "nn/update.h"

static stepc_value *hyperparameter(stepc_graph *g, const char *name, double given, double usual,
                                   double limit)
{
    return stepc_update_hyperparameter(g, name, given == 0 ? usual : given, limit);
}

static stepc_value *one_minus(stepc_graph *g, stepc_value *x)
{
    return stepc_sub(g, stepc_constant(g, 1), x);
}

/* Moves the moving average `moment` toward `sample`, and returns its new value. */
static stepc_value *average(stepc_graph *g, stepc_value *moment, stepc_value *sample,
                            stepc_value *beta)
{
    stepc_value *kept = stepc_update_scale(g, moment, beta);
    stepc_value *next = stepc_add(g, kept, stepc_update_scale(g, sample, one_minus(g, beta)));
    stepc_assign(g, moment, next);
    return next;
}

static void build(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                  const void *config)
{
    const stepc_adamw_options *options = config;
    if (!options) {
        stepc_graph_fail(g, STEPC_ERR_INPUT, "AdamW needs options");
        return;
    }
    stepc_update update = stepc_update_begin(g, &options->update);
    stepc_value *beta1 = hyperparameter(g, "beta1", options->beta1, 0.9, 1);
    stepc_value *beta2 = hyperparameter(g, "beta2", options->beta2, 0.999, 1);
    stepc_value *epsilon =
        stepc_cast(g, hyperparameter(g, "epsilon", options->epsilon, 1e-8, INFINITY), STEPC_F32);

    stepc_value *number =
        stepc_add(g, stepc_update_counter(g, "averaged_steps"), stepc_constant(g, 1));
    stepc_value *correction1 = one_minus(g, stepc_pow(g, beta1, number));
    stepc_value *correction2 = one_minus(g, stepc_pow(g, beta2, number));
    stepc_value *step_size = stepc_div(g, update.rate, correction1);
    stepc_value *unbias = stepc_div(g, stepc_constant(g, 1), stepc_sqrt(g, correction2));
    stepc_value *shrink = one_minus(g, stepc_mul(g, update.rate, update.weight_decay));

    for (size_t i = 0; i < count; i++) {
        stepc_value *weight = trainables[i].parameter, *gradient = trainables[i].gradient;
        stepc_value *mean =
            average(g, stepc_update_moment(g, "exp_avg", trainables[i]), gradient, beta1);
        stepc_value *square = average(g, stepc_update_moment(g, "exp_avg_sq", trainables[i]),
                                      stepc_mul(g, gradient, gradient), beta2);
        stepc_value *size = stepc_update_scale(g, stepc_sqrt(g, square), unbias);
        stepc_value *direction = stepc_div(g, mean, stepc_add(g, size, epsilon));
        stepc_value *decayed = stepc_update_decays(&options->update, trainables[i])
                                   ? stepc_update_scale(g, weight, shrink)
                                   : weight;
        stepc_assign(g, weight, stepc_sub(g, decayed, stepc_update_scale(g, direction, step_size)));
    }
    stepc_pop_scope(g);
}

stepc_optimizer stepc_adamw(const stepc_adamw_options *options)
{
    return (stepc_optimizer){build, options};
}
