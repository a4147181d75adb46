/* Running statistics are told by structure: they are buffers that are assigned from the moments of
 * what a layer normalizes. A normalization that keeps none, such as that of a convolution's
 * weights, is left alone. */
#include "transform/freeze.h"

#include <stdlib.h>
#include <string.h>

#include "graph/ops/effect.h"
#include "graph/ops/rules.h"
#include "transform/rewrite.h"

enum {
    DEEPEST_AVERAGE = 12 /* Operations between a batch's moment and the buffer's next value. */
};

/* By value of the source. */
typedef struct {
    bool is_frozen;            /* Of a variable. */
    const stepc_node *running; /* Of a moment: the frozen buffer that follows it. */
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
        if (!has_role(node, STEPC_ROLE_PARAMETER) || layer_length(name) != length ||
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

static void note_assignment(const stepc_graph *g, const stepc_step_options *options,
                            stepc_assignment assignment, value_record *records)
{
    const stepc_node *variable = assignment.variable->node;
    const char *name = variable->attr.text;
    bool is_buffer = has_role(variable, STEPC_ROLE_BUFFER);
    if (!is_buffer && !has_role(variable, STEPC_ROLE_PARAMETER))
        return;
    if (!stepc_is_frozen(options, name) && !(is_buffer && layer_is_frozen(g, options, name)))
        return;
    records[assignment.variable->id].is_frozen = true;
    const stepc_value *moment = find_moment(assignment.value, DEEPEST_AVERAGE);
    if (!moment || assignment.variable->dtype != STEPC_F32 ||
        !stepc_dim_equal(stepc_shape_elements(&moment->shape),
                         stepc_shape_elements(&assignment.variable->shape)))
        return;
    const stepc_node *moments = moment->node;
    records[moment->id].running = variable;
    if (records[moments->out[0].id].running && records[moments->out[1].id].running)
        records[moments->in[0]->id].moments = moments;
}

static stepc_value *running_moment(stepc_graph *g, const stepc_value *moment,
                                   const value_record *records)
{
    return stepc_reshape(g, stepc_same_variable(g, records[moment->id].running), moment->shape);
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
            note_assignment(source, options, stepc_assignment_of(node), records);
    stepc_graph *g = stepc_rewrite(source, (stepc_rewrite_rules){.replace = replace,
                                                                 .context = records,
                                                                 .tracked = tracked,
                                                                 .tracked_count = tracked_count});
    free(records);
    return g;
}
