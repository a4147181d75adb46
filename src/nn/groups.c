/* torch.optim's parameter groups. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "nn/update.h"

static stepc_value *setting(stepc_graph *g, const char *name, double usual, double limit)
{
    return stepc_update_hyperparameter(g, name, usual, limit);
}

static stepc_algorithm algorithm_named(stepc_graph *g, const char *name)
{
    for (int i = 0; i < STEPC_ALGORITHM_COUNT; i++)
        if (strcmp(name, stepc_algorithm_name(i)) == 0)
            return i;
    stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED,
                     "unknown algorithm '%s'; there are sgd, adam, adamw, rmsprop, adagrad, "
                     "sparse_adam, lars and lamb",
                     name);
    return STEPC_ALGORITHM_SGD;
}

static void declare_averages(stepc_graph *g, stepc_algorithm_settings *s, double usual_epsilon)
{
    s->epsilon = setting(g, "eps", usual_epsilon, INFINITY);
    s->beta1 = setting(g, "beta1", 0.9, 1);
    s->beta2 = setting(g, "beta2", 0.999, 1);
}

/* timm counts a group's updates, even those that have no parameter to move. */
static stepc_value *count_group_update(stepc_graph *g)
{
    stepc_value *count =
        stepc_variable(g, "step", STEPC_ROLE_PROGRESS, STEPC_F32, STEPC_SCALAR, (stepc_init){0});
    stepc_value *next = stepc_add(g, count, stepc_constant(g, 1));
    stepc_assign(g, count, next);
    return stepc_cast(g, next, STEPC_F64);
}

typedef struct {
    stepc_algorithm_settings settings;
    stepc_value *norm_limit; /* LAMB's, or NULL. */
} group_update;

static void declare_lamb(stepc_graph *g, const stepc_parameter_group *group, group_update *update)
{
    stepc_algorithm_settings *s = &update->settings;
    declare_averages(g, s, 1e-6);
    if (group->norm_set != 0)
        update->norm_limit = setting(g, "max_grad_norm", 1, INFINITY);
    if (group->lamb.decoupled_decay && group->lamb.corrected_weight_decay)
        s->peak_rate = setting(g, "max_lr_snapshot", 1e-3, INFINITY);
    s->number = count_group_update(g);
}

static void declare_settings(stepc_graph *g, const stepc_parameter_group *group,
                             group_update *update)
{
    stepc_algorithm algorithm = algorithm_named(g, group->algorithm ? group->algorithm : "");
    stepc_algorithm_settings *s = &update->settings;
    *s = (stepc_algorithm_settings){.algorithm = algorithm,
                                    .nesterov = group->nesterov,
                                    .centered = group->centered,
                                    .maximize = group->maximize,
                                    .trust_clip = group->trust_clip,
                                    .always_adapt = group->always_adapt,
                                    .lamb = group->lamb};
    s->rate = setting(g, "lr", 1e-3, INFINITY);
    if (algorithm != STEPC_ALGORITHM_SPARSE_ADAM)
        s->weight_decay = setting(g, "weight_decay", 0, INFINITY);
    s->momentum = group->has_momentum ? setting(g, "momentum", 0.9, INFINITY) : NULL;
    switch (algorithm) {
    case STEPC_ALGORITHM_LARS:
        s->epsilon = setting(g, "eps", 1e-8, INFINITY);
        s->trust_coeff = setting(g, "trust_coeff", 1e-3, INFINITY);
        /* fall through */
    case STEPC_ALGORITHM_SGD:
        s->dampening = group->has_dampening ? setting(g, "dampening", 0, INFINITY) : NULL;
        break;
    case STEPC_ALGORITHM_RMSPROP:
        s->epsilon = setting(g, "eps", 1e-8, INFINITY);
        s->beta2 = setting(g, "alpha", 0.99, INFINITY);
        break;
    case STEPC_ALGORITHM_ADAGRAD:
        s->epsilon = setting(g, "eps", 1e-10, INFINITY);
        s->rate_decay = setting(g, "lr_decay", 0, INFINITY);
        s->first_sum = stepc_update_first_sum(g, group->initial_accumulator_value);
        break;
    case STEPC_ALGORITHM_LAMB:
        declare_lamb(g, group, update);
        break;
    default:
        declare_averages(g, s, 1e-8);
        s->amsgrad = group->amsgrad && algorithm != STEPC_ALGORITHM_SPARSE_ADAM;
    }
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

/* Groups of one set build the same sum, which the graph shares. */
static stepc_value *squares_of_set(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                                   const size_t *owners, const stepc_parameter_group *groups,
                                   int set)
{
    stepc_value *squares = NULL;
    for (size_t i = 0; i < count; i++)
        if (groups[owners[i]].norm_set == set)
            squares = stepc_add_squares(g, squares, trainables[i].gradient);
    return squares;
}

static void update_groups(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                          const stepc_group_options *options, size_t *owners, group_update *updates)
{
    /* The checks on every group's settings come first, so that all updates can write in place. */
    for (size_t i = 0; i < options->count; i++) {
        stepc_update_enter_group(g, i);
        declare_settings(g, &options->groups[i], &updates[i]);
        stepc_pop_scope(g);
    }
    for (size_t i = 0; i < count; i++) {
        owners[i] = group_of(g, options, trainables[i].name);
        if (owners[i] == options->count)
            return;
    }
    for (size_t i = 0; i < options->count; i++) {
        if (!updates[i].norm_limit)
            continue;
        stepc_update_enter_group(g, i);
        stepc_value *squares = squares_of_set(g, trainables, count, owners, options->groups,
                                              options->groups[i].norm_set);
        if (squares)
            updates[i].settings.gradient_share =
                stepc_share_within(g, squares, updates[i].norm_limit);
        stepc_pop_scope(g);
    }
    for (size_t i = 0; i < count; i++) {
        stepc_update_enter_group(g, owners[i]);
        stepc_apply_algorithm(g, trainables[i], &updates[owners[i]].settings);
        stepc_pop_scope(g);
    }
}

static void build(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                  const void *config)
{
    const stepc_group_options *options = config;
    if (!options || (options->count > 0 && !options->groups)) {
        stepc_graph_fail(g, STEPC_ERR_INPUT, "groups need options");
        return;
    }
    size_t *owners = calloc(count + 1, sizeof *owners);
    group_update *updates = calloc(options->count + 1, sizeof *updates);
    if (owners && updates)
        update_groups(g, trainables, count, options, owners, updates);
    else
        stepc_graph_fail(g, STEPC_ERR_MEMORY, "out of memory building the optimizer");
    free(updates);
    free(owners);
}

stepc_optimizer stepc_parameter_groups(const stepc_group_options *options)
{
    return (stepc_optimizer){build, options};
}
