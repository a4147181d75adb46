/* Running statistics are told by structure: they are buffers that are assigned from the moments of
 * what a layer normalizes. A normalization that keeps none, such as that of a convolution's
 * weights, is left alone. */
#include "transform/freeze.h"

#include <stdlib.h>
#include <string.h>

#include "graph/ops/effect.h"
#include "graph/ops/rules.h"
#include "graph/query.h"
#include "transform/rewrite.h"

enum {
    DEEPEST_AVERAGE = 12 /* Operations between a batch's moment and the buffer's next value. */
};

/* By value of the source. */
typedef struct {
    bool is_frozen; /* Of a variable. */
    const stepc_node *assignment,
        *rival;                /* Of a moment: to a buffer that follows it, and to another. */
    const stepc_node *moments; /* Of a tensor: its moments, if frozen buffers follow both. */
} value_record;

bool stepc_is_frozen(const stepc_step_options *options, const char *name)
{
    return stepc_patterns_match(options->freeze, name) &&
           !stepc_patterns_match(options->freeze_except, name);
}

static bool has_role(const stepc_node *node, stepc_role role)
{
    return node->op == &stepc_op_variable && node->attr.integer == role;
}

static size_t layer_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot - name) : 0;
}

static bool layer_is_frozen(const stepc_graph *g, const stepc_step_options *options,
                            const char *buffer)
{
    size_t length = layer_length(buffer);
    bool has_parameters = false;
    for (const stepc_node *node = g->first; node; node = node->next) {
        const char *name = node->attr.text;
        if (!stepc_is_parameter(node) || layer_length(name) != length ||
            strncmp(name, buffer, length) != 0)
            continue;
        if (!stepc_is_frozen(options, name))
            return false;
        has_parameters = true;
    }
    return has_parameters && !stepc_patterns_match(options->freeze_except, buffer);
}

static const stepc_value *find_moment(const stepc_value *value, int depth)
{
    const stepc_node *node = value->node;
    if (node->op == &stepc_op_moments)
        return value;
    bool is_cheap = node->op->kind == STEPC_OP_ELEMENTWISE || node->op->kind == STEPC_OP_VIEW ||
                    node->op == &stepc_op_detach;
    const stepc_value *moment = NULL;
    for (int i = 0; is_cheap && depth > 0 && !moment && i < node->operand_count; i++)
        moment = find_moment(node->in[i], depth - 1);
    return moment;
}

/* The batch's moment that a buffer is a running average of, or NULL. */
static const stepc_value *followed_moment(stepc_assignment assignment)
{
    const stepc_value *buffer = assignment.variable;
    const stepc_value *moment = find_moment(assignment.value, DEEPEST_AVERAGE);
    bool fits =
        moment && has_role(buffer->node, STEPC_ROLE_BUFFER) && buffer->dtype == STEPC_F32 &&
        stepc_dim_equal(stepc_shape_elements(&moment->shape), stepc_shape_elements(&buffer->shape));
    return fits ? moment : NULL;
}

static void note_assignment(const stepc_graph *g, const stepc_step_options *options,
                            const stepc_node *node, value_record *records)
{
    const stepc_value *variable = node->in[0], *moment = followed_moment(stepc_assignment_of(node));
    const char *name = node->attr.text;
    bool is_buffer = has_role(variable->node, STEPC_ROLE_BUFFER);
    bool is_counter = is_buffer && variable->dtype == STEPC_I64 && layer_length(name) > 0;
    records[variable->id].is_frozen =
        ((is_buffer || stepc_is_parameter(variable->node)) && stepc_is_frozen(options, name)) ||
        ((moment || is_counter) && layer_is_frozen(g, options, name));
    if (!moment)
        return;
    value_record *record = &records[moment->id];
    if (record->assignment)
        record->rival = record->rival && !records[variable->id].is_frozen ? record->rival : node;
    else
        record->assignment = node;
}

static bool assigns_frozen(const stepc_node *assignment, const value_record *records)
{
    return assignment && records[assignment->in[0]->id].is_frozen;
}

/* Returns the record of a moment that two layers share, one of them frozen, or else NULL. */
static const value_record *note_frozen_moments(const stepc_graph *g, value_record *records)
{
    for (const stepc_node *node = g->first; node; node = node->next) {
        if (node->op != &stepc_op_moments)
            continue;
        const value_record *mean = &records[node->out[0].id], *variance = &records[node->out[1].id];
        bool is_frozen = assigns_frozen(mean->assignment, records);
        if (mean->rival && (is_frozen || assigns_frozen(mean->rival, records)))
            return mean;
        if (is_frozen && assigns_frozen(variance->assignment, records))
            records[node->in[0]->id].moments = node;
    }
    return NULL;
}

/* A layer that takes no moments of the batch asks nothing of its size. */
static void settle_minimum_batch(stepc_graph *g, const stepc_graph *source,
                                 const value_record *records)
{
    g->minimum_batch = 1;
    for (const stepc_batch_need *need = source->batch_needs; need; need = need->earlier) {
        const stepc_node *node = need->minimum >= g->minimum_batch ? source->first : NULL;
        while (node &&
               !(node->op == &stepc_op_moments && records[node->in[0]->id].moments == node &&
                 strcmp(node->scope, need->scope) == 0))
            node = node->next;
        if (node || need->minimum < g->minimum_batch)
            continue;
        g->minimum_batch = need->minimum;
        g->minimum_batch_reason = stepc_region_string(&g->region, need->message);
        if (!g->minimum_batch_reason)
            stepc_out_of_memory(g);
    }
}

static stepc_value *running_moment(stepc_graph *g, const stepc_value *moment,
                                   const value_record *records)
{
    return stepc_reshape(g, stepc_same_variable(g, records[moment->id].assignment->in[0]->node),
                         moment->shape);
}

static bool replace(stepc_graph *g, const stepc_node *node, stepc_value *const *operands,
                    stepc_value **results, const void *context)
{
    const value_record *records = context;
    if (stepc_is_assignment(node))
        return records[node->in[0]->id].is_frozen;
    if (node->op != &stepc_op_moments && node->op != &stepc_op_normalize)
        return false;
    const stepc_node *moments = records[node->in[0]->id].moments;
    if (!moments || moments->attr.axes != node->attr.axes)
        return false;
    stepc_value *mean = running_moment(g, &moments->out[0], records);
    stepc_value *variance = running_moment(g, &moments->out[1], records);
    if (node == moments) {
        results[0] = mean;
        results[1] = variance;
        return true;
    }
    stepc_value *spread =
        stepc_sqrt(g, stepc_add(g, variance, stepc_constant(g, node->attr.number)));
    stepc_value *factor = stepc_div(g, stepc_constant(g, 1), spread);
    *results = stepc_mul(g, stepc_sub(g, operands[0], mean), factor);
    return true;
}

stepc_graph *stepc_freeze(const stepc_graph *source, const stepc_step_options *options,
                          stepc_value **tracked, size_t tracked_count)
{
    value_record *records = calloc(source->value_count + 1, sizeof *records);
    if (!records)
        return NULL;
    for (const stepc_node *node = source->first; node && options->freeze.count; node = node->next)
        if (stepc_is_assignment(node))
            note_assignment(source, options, node, records);
    const value_record *shared = note_frozen_moments(source, records);
    stepc_graph *g = stepc_rewrite(source, (stepc_rewrite_rules){.replace = replace,
                                                                 .context = records,
                                                                 .tracked = tracked,
                                                                 .tracked_count = tracked_count});
    if (shared)
        stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED,
                         "cannot freeze '%s' or '%s', which follow the very same tensor; build "
                         "their layers for evaluation instead",
                         shared->assignment->attr.text, shared->rival->attr.text);
    if (stepc_graph_ok(g) && options->freeze.count > 0)
        settle_minimum_batch(g, source, records);
    free(records);
    return g;
}
