/* torch.optim.SGD. A buffer that starts at zero gives PyTorch's special first step by itself. */
#include <math.h>

#include "nn/update.h"

static stepc_value *apply_momentum(stepc_graph *g, stepc_trainable trainable, stepc_value *gradient,
                                   stepc_value *momentum, bool nesterov)
{
    stepc_value *buffer = stepc_update_moment(g, "momentum_buffer", trainable);
    stepc_value *velocity = stepc_add(g, stepc_update_scale(g, buffer, momentum), gradient);
    stepc_assign(g, buffer, velocity);
    return nesterov ? stepc_add(g, gradient, stepc_update_scale(g, velocity, momentum)) : velocity;
}

static void build(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                  const void *config)
{
    const stepc_sgd_options *options = config;
    if (!options) {
        stepc_graph_fail(g, STEPC_ERR_INPUT, "SGD needs options");
        return;
    }
    stepc_update update = stepc_update_begin(g, &options->update);
    stepc_value *momentum = NULL;
    if (options->momentum != 0)
        momentum = stepc_update_hyperparameter(g, "momentum", options->momentum, INFINITY);
    else if (options->nesterov)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "Nesterov SGD needs a momentum above 0");

    for (size_t i = 0; i < count; i++) {
        stepc_value *weight = trainables[i].parameter, *direction = trainables[i].gradient;
        if (stepc_update_decays(&options->update, trainables[i]))
            direction = stepc_add(g, direction, stepc_update_scale(g, weight, update.weight_decay));
        if (momentum)
            direction = apply_momentum(g, trainables[i], direction, momentum, options->nesterov);
        stepc_value *change = stepc_update_scale(g, direction, update.rate);
        stepc_assign(g, weight, stepc_sub(g, weight, change));
    }
    stepc_pop_scope(g);
}

stepc_optimizer stepc_sgd(const stepc_sgd_options *options)
{
    return (stepc_optimizer){build, options};
}
