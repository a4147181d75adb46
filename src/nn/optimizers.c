/* SGD and AdamW for all parameters alike, on a schedule. */
#include <math.h>

#include "nn/algorithms.h"
#include "nn/update.h"

static void apply_to_all(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                         const stepc_update_options *options, stepc_algorithm *apply,
                         stepc_algorithm_settings settings)
{
    stepc_value *weight_decay = settings.weight_decay;
    for (size_t i = 0; i < count; i++) {
        settings.weight_decay = stepc_update_decays(options, trainables[i]) ? weight_decay : NULL;
        apply(g, trainables[i], &settings);
    }
    stepc_pop_scope(g);
}

static void build_sgd(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                      const void *config)
{
    const stepc_sgd_options *options = config;
    if (!options) {
        stepc_graph_fail(g, STEPC_ERR_INPUT, "SGD needs options");
        return;
    }
    stepc_algorithm_settings settings = stepc_update_begin(g, &options->update);
    settings.nesterov = options->nesterov;
    if (options->momentum != 0)
        settings.momentum = stepc_update_hyperparameter(g, "momentum", options->momentum, INFINITY);
    else if (options->nesterov)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "Nesterov SGD needs a momentum above 0");
    apply_to_all(g, trainables, count, &options->update, stepc_apply_sgd, settings);
}

stepc_optimizer stepc_sgd(const stepc_sgd_options *options)
{
    return (stepc_optimizer){build_sgd, options};
}

static stepc_value *given_or_usual(stepc_graph *g, const char *name, double given, double usual,
                                   double limit)
{
    return stepc_update_hyperparameter(g, name, given == 0 ? usual : given, limit);
}

static void build_adamw(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                        const void *config)
{
    const stepc_adamw_options *options = config;
    if (!options) {
        stepc_graph_fail(g, STEPC_ERR_INPUT, "AdamW needs options");
        return;
    }
    stepc_algorithm_settings settings = stepc_update_begin(g, &options->update);
    settings.decouples_decay = true;
    settings.beta1 = given_or_usual(g, "beta1", options->beta1, 0.9, 1);
    settings.beta2 = given_or_usual(g, "beta2", options->beta2, 0.999, 1);
    settings.epsilon = given_or_usual(g, "epsilon", options->epsilon, 1e-8, INFINITY);
    settings.number = stepc_add(g, stepc_update_counter(g, "averaged_steps"), stepc_constant(g, 1));
    apply_to_all(g, trainables, count, &options->update, stepc_apply_adam, settings);
}

stepc_optimizer stepc_adamw(const stepc_adamw_options *options)
{
    return (stepc_optimizer){build_adamw, options};
}

static void output_gradients(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                             const void *config)
{
    (void)config;
    for (size_t i = 0; i < count; i++)
        stepc_update_output(g, "gradient", trainables[i].name, trainables[i].gradient);
}

stepc_optimizer stepc_gradient_outputs(void)
{
    return (stepc_optimizer){output_gradients, NULL};
}
