/* Shares the parameters out among several optimizers, by name. */
#include <stdlib.h>

#include "nn/update.h"

static bool matches_any(stepc_patterns pattern, const stepc_trainable *trainables, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (stepc_patterns_match(pattern, trainables[i].name))
            return true;
    return false;
}

static void check_group(stepc_graph *g, const stepc_optimizer_group *group, size_t index,
                        const stepc_trainable *trainables, size_t count)
{
    stepc_patterns patterns = group->parameters;
    if (!group->optimizer.build)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "group %zu has no optimizer", index);
    if (!patterns.at || patterns.count == 0)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "group %zu has no patterns", index);
    for (size_t i = 0; patterns.at && i < patterns.count; i++)
        if (!matches_any((stepc_patterns){&patterns.at[i], 1}, trainables, count))
            stepc_graph_fail(g, STEPC_ERR_INPUT,
                             "the pattern '%s' of group %zu matches no trained parameter",
                             patterns.at[i] ? patterns.at[i] : "", index);
}

/* The group's first pattern that matches, or NULL. */
static const char *match_in(const stepc_optimizer_group *group, const char *name)
{
    stepc_patterns patterns = group->parameters;
    for (size_t i = 0; patterns.at && i < patterns.count; i++)
        if (stepc_patterns_match((stepc_patterns){&patterns.at[i], 1}, name))
            return patterns.at[i];
    return NULL;
}

/* The number of the parameter's group. The rest count as one more group. */
static size_t owner_of(stepc_graph *g, const stepc_several_options *options, const char *name)
{
    size_t owner = options->count;
    const char *first = NULL;
    for (size_t i = 0; i < options->count; i++) {
        const char *pattern = match_in(&options->groups[i], name);
        if (!pattern)
            continue;
        if (first)
            stepc_graph_fail(g, STEPC_ERR_INPUT,
                             "parameter '%s' is in two groups: %zu by '%s' and %zu by '%s'", name,
                             owner, first, i, pattern);
        first = pattern;
        owner = i;
    }
    if (!first && !options->rest.build)
        stepc_graph_fail(g, STEPC_ERR_INPUT,
                         "parameter '%s' is in no group, and there is no optimizer for the rest",
                         name);
    return owner;
}

static void build_each(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                       const stepc_several_options *options, size_t *owners, stepc_trainable *share)
{
    for (size_t i = 0; i < options->count; i++)
        check_group(g, &options->groups[i], i, trainables, count);
    for (size_t i = 0; i < count; i++)
        owners[i] = owner_of(g, options, trainables[i].name);

    for (size_t group = 0; group <= options->count; group++) {
        if (stepc_graph_status(g, NULL) != STEPC_OK)
            return;
        size_t members = 0;
        for (size_t i = 0; i < count; i++)
            if (owners[i] == group)
                share[members++] = trainables[i];
        if (group < options->count) {
            stepc_optimizer optimizer = options->groups[group].optimizer;
            stepc_update_enter_group(g, group);
            optimizer.build(g, share, members, optimizer.config);
            stepc_pop_scope(g);
        } else if (options->rest.build) {
            options->rest.build(g, share, members, options->rest.config);
        }
    }
}

/* Its groups' numbers, and so its variables, would be those of the groups beside it. */
static bool has_groups(stepc_optimizer optimizer)
{
    return optimizer.build == stepc_several_optimizers(NULL).build ||
           optimizer.build == stepc_parameter_groups(NULL).build;
}

static void build(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                  const void *config)
{
    const stepc_several_options *options = config;
    if (!options || (options->count > 0 && !options->groups)) {
        stepc_graph_fail(g, STEPC_ERR_INPUT, "several optimizers need options with their groups");
        return;
    }
    if (options->count > 0 && has_groups(options->rest))
        stepc_graph_fail(g, STEPC_ERR_INPUT,
                         "the optimizer for the rest cannot have groups; make it a group itself");
    size_t *owners = calloc(count + 1, sizeof *owners);
    stepc_trainable *share = calloc(count + 1, sizeof *share);
    if (owners && share)
        build_each(g, trainables, count, options, owners, share);
    else
        stepc_graph_fail(g, STEPC_ERR_MEMORY, "out of memory building the optimizer");
    free(share);
    free(owners);
}

stepc_optimizer stepc_several_optimizers(const stepc_several_options *options)
{
    return (stepc_optimizer){build, options};
}
