/* torch.optim's parameter groups. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "nn/algorithms.h"
#include "nn/update.h"

static stepc_value *setting(stepc_graph *g, const char *name, double usual, double limit)
{
    return stepc_update_hyperparameter(g, name, usual, limit);
}

typedef struct {
    stepc_algorithm *apply;
    stepc_algorithm_settings settings;
} group_update;

static group_update declare_settings(stepc_graph *g, const stepc_parameter_group *group)
{
    const char *name = group->algorithm ? group->algorithm : "";
    stepc_algorithm_settings s = {.decouples_decay = strcmp(name, "adamw") == 0,
                                  .nesterov = group->nesterov,
                                  .amsgrad = group->amsgrad,
                                  .centered = group->centered,
                                  .maximize = group->maximize};
    s.rate = setting(g, "lr", 1e-3, INFINITY);
    s.weight_decay = setting(g, "weight_decay", 0, INFINITY);
    s.momentum = group->has_momentum ? setting(g, "momentum", 0.9, INFINITY) : NULL;
    if (strcmp(name, "sgd") == 0) {
        s.dampening = group->has_dampening ? setting(g, "dampening", 0, INFINITY) : NULL;
        return (group_update){stepc_apply_sgd, s};
    }
    s.epsilon = setting(g, "eps", 1e-8, INFINITY);
    if (strcmp(name, "rmsprop") == 0) {
        s.beta2 = setting(g, "alpha", 0.99, INFINITY);
        return (group_update){stepc_apply_rmsprop, s};
    }
    if (strcmp(name, "adam") != 0 && !s.decouples_decay)
        stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED,
                         "unknown algorithm '%s'; there are sgd, adam, adamw and rmsprop", name);
    s.beta1 = setting(g, "beta1", 0.9, 1);
    s.beta2 = setting(g, "beta2", 0.999, 1);
    return (group_update){stepc_apply_adam, s};
}

/* The number of the one group that names the parameter, or `count` after failing the graph. */
static size_t group_of(stepc_graph *g, const stepc_group_options *options, const char *name)
{
    size_t found = options->count, mentions = 0;
    for (size_t i = 0; i < options->count; i++) {
        for (size_t j = 0; j < options->groups[i].parameter_count; j++) {
            if (strcmp(options->groups[i].parameters[j], name) == 0) {
                found = i;
                mentions++;
            }
        }
    }
    if (mentions == 1)
        return found;
    stepc_graph_fail(g, STEPC_ERR_INPUT,
                     "the groups name parameter '%s' %zu times, but must name it once", name,
                     mentions);
    return options->count;
}

static void build(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                  const void *config)
{
    const stepc_group_options *options = config;
    group_update *updates = options ? calloc(options->count + 1, sizeof *updates) : NULL;
    if (!updates) {
        stepc_graph_fail(g, options ? STEPC_ERR_MEMORY : STEPC_ERR_INPUT,
                         options ? "out of memory building the optimizer" : "groups need options");
        return;
    }
    /* The checks on every group's settings come first, so that all updates can write in place. */
    for (size_t i = 0; i < options->count; i++) {
        stepc_push_scope(g, "optimizer.%zu", i);
        updates[i] = declare_settings(g, &options->groups[i]);
        stepc_pop_scope(g);
    }
    for (size_t i = 0; i < count; i++) {
        size_t group = group_of(g, options, trainables[i].name);
        if (group == options->count)
            break;
        stepc_push_scope(g, "optimizer.%zu", group);
        updates[group].apply(g, trainables[i], &updates[group].settings);
        stepc_pop_scope(g);
    }
    free(updates);
}

stepc_optimizer stepc_parameter_groups(const stepc_group_options *options)
{
    return (stepc_optimizer){build, options};
}
