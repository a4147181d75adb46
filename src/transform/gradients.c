#include "transform/gradients.h"

#include <stdlib.h>

#include "base/text.h"
#include "graph/ops/rules.h"
#include "graph/query.h"
#include "transform/freeze.h"
#include "transform/parts.h"

enum {
    MOST_NAMES_LISTED = 24
};

/* By value, for the values that existed before the pass. */
typedef struct {
    bool depends_on_parameter;
    stepc_value *gradient;
    stepc_part *parts; /* Still to be added to it. */
} adjoint;

static bool is_trained(const stepc_node *node, const stepc_step_options *options)
{
    return stepc_is_parameter(node) && !stepc_is_frozen(options, node->attr.text);
}

static void mark_dependence(const stepc_graph *g, const stepc_step_options *options,
                            adjoint *adjoints)
{
    for (const stepc_node *node = g->first; node; node = node->next) {
        bool depends = is_trained(node, options);
        if (node->op->gradient_kind != STEPC_GRADIENT_STOPS)
            for (int i = 0; i < node->operand_count; i++)
                depends = depends || adjoints[node->in[i]->id].depends_on_parameter;
        for (int i = 0; i < node->result_count; i++)
            adjoints[node->out[i].id].depends_on_parameter =
                depends && stepc_is_float(node->out[i].dtype);
    }
}

static void accumulate(stepc_graph *g, const stepc_node *node, const stepc_value *operand,
                       stepc_value *gradient, adjoint *total)
{
    if (gradient->dtype != operand->dtype || !stepc_shape_equal(&gradient->shape, &operand->shape))
        stepc_graph_fail(
            g, STEPC_ERR_INTERNAL,
            "the gradient rule of %s gave %s %s for an operand that is %s %s", node->op->name,
            stepc_dtype_name(gradient->dtype), stepc_describe_shape(&gradient->shape).text,
            stepc_dtype_name(operand->dtype), stepc_describe_shape(&operand->shape).text);
    total->gradient = total->gradient ? stepc_add(g, total->gradient, gradient) : gradient;
}

static stepc_value *total_of(stepc_graph *g, adjoint *total)
{
    while (total->parts) {
        stepc_value *joined = stepc_join_parts(g, &total->parts);
        total->gradient = total->gradient ? stepc_add(g, total->gradient, joined) : joined;
    }
    return total->gradient;
}

static void propagate(stepc_graph *g, const stepc_node *node, adjoint *adjoints)
{
    stepc_value *dy[STEPC_MAX_RESULTS] = {0};
    bool is_reached = false;
    g->scope.path = node->scope;
    for (int i = 0; i < node->result_count; i++) {
        dy[i] = total_of(g, &adjoints[node->out[i].id]);
        is_reached = is_reached || dy[i];
    }
    if (!is_reached || node->operand_count == 0 || node->op->gradient_kind == STEPC_GRADIENT_STOPS)
        return;
    if (stepc_defer_part(g, &adjoints[node->in[0]->id].parts, node, *dy))
        return;

    if (node->op->gradient_kind == STEPC_GRADIENT_REFUSED) {
        stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED, "%s has no gradient rule", node->op->name);
        return;
    }
    stepc_value *dx[STEPC_MAX_OPERANDS] = {0};
    g->made_for = node->op;
    node->op->gradient(g, node, dy, dx);
    g->made_for = NULL;
    for (int i = 0; i < node->operand_count; i++)
        if (dx[i] && adjoints[node->in[i]->id].depends_on_parameter)
            accumulate(g, node, node->in[i], dx[i], &adjoints[node->in[i]->id]);
}

static void refuse_missing(stepc_graph *g, const stepc_trainable *trainables, size_t count)
{
    stepc_text names = {0};
    size_t missing = 0;
    for (size_t i = 0; i < count; i++)
        if (!trainables[i].gradient && missing++ < MOST_NAMES_LISTED)
            stepc_text_add(&names, "%s'%s'", missing > 1 ? ", " : "", trainables[i].name);
    if (missing > MOST_NAMES_LISTED)
        stepc_text_add(&names, " and %zu more", missing - MOST_NAMES_LISTED);
    if (missing > 0)
        stepc_graph_fail(g, STEPC_ERR_MISSING_GRADIENT,
                         "no gradient reaches %s: the loss does not use %s, or only through "
                         "detach or a comparison",
                         stepc_text_string(&names), missing > 1 ? "them" : "it");
    else if (count == 0)
        stepc_graph_fail(g, STEPC_ERR_MISSING_GRADIENT,
                         "there is a loss but no parameter to train");
    stepc_text_free(&names);
}

stepc_gradients stepc_add_gradients(stepc_graph *g, stepc_value *loss, stepc_value *scale,
                                    const stepc_step_options *options)
{
    stepc_gradients list = {0};
    if (!stepc_accepts(g, loss))
        return list;
    const stepc_node *last_forward = g->last;
    adjoint *adjoints = STEPC_NEW(&g->region, adjoint, g->value_count);
    list.at = STEPC_NEW(&g->region, stepc_trainable, stepc_count_nodes(g, &stepc_op_variable));
    if (!adjoints || !list.at) {
        stepc_out_of_memory(g);
        return list;
    }
    mark_dependence(g, options, adjoints);
    g->phase = STEPC_PHASE_BACKWARD;
    adjoints[loss->id].gradient = stepc_cast(g, scale ? scale : stepc_constant(g, 1), loss->dtype);
    for (const stepc_node *node = last_forward; node && stepc_graph_ok(g); node = node->previous)
        propagate(g, node, adjoints);
    g->scope.path = "";
    for (const stepc_node *node = g->first; node; node = node->next)
        if (is_trained(node, options) &&
            (adjoints[node->out->id].gradient || !options->allow_unused))
            list.at[list.count++] = (stepc_trainable){node->attr.text, node->out,
                                                      adjoints[node->out->id].gradient, NULL};
    if (list.count == 0 && options->freeze.count > 0)
        stepc_graph_fail(g, STEPC_ERR_INPUT,
                         "nothing is left to train: every parameter that the loss uses is frozen");
    refuse_missing(g, list.at, list.count);
    return stepc_graph_ok(g) ? list : (stepc_gradients){0};
}

void stepc_divide_gradients(stepc_graph *g, stepc_gradients gradients, stepc_value *divisor)
{
    stepc_value *factor = stepc_cast(g, stepc_div(g, stepc_constant(g, 1), divisor), STEPC_F32);
    for (size_t i = 0; i < gradients.count; i++)
        gradients.at[i].gradient = stepc_mul(g, gradients.at[i].gradient, factor);
}

stepc_status stepc_find_reached(const stepc_graph *graph, const stepc_value *loss,
                                stepc_value *const *values, size_t count, bool *reached,
                                stepc_error *err)
{
    STEPC_TRY(stepc_graph_status(graph, err));
    if (count > 0 && (!values || !reached))
        return stepc_fail(err, STEPC_ERR_INPUT, "the list of values or of answers is NULL");
    for (size_t i = 0; i <= count; i++) {
        const stepc_value *value = i < count ? values[i] : loss;
        if (!value || value->node->graph != graph)
            return stepc_fail(err, STEPC_ERR_INPUT, "a value is NULL or belongs to another graph");
    }
    bool *has_gradient = calloc(graph->value_count, sizeof *has_gradient);
    if (!has_gradient)
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory following the gradients");
    has_gradient[loss->id] = stepc_is_float(loss->dtype);
    for (const stepc_node *node = graph->last; node; node = node->previous) {
        bool passes = false;
        for (int i = 0; i < node->result_count; i++)
            passes = passes || has_gradient[node->out[i].id];
        passes = passes && node->op->gradient_kind != STEPC_GRADIENT_STOPS;
        for (int i = 0; passes && i < node->operand_count; i++)
            has_gradient[node->in[i]->id] = stepc_is_float(node->in[i]->dtype);
    }
    for (size_t i = 0; i < count; i++)
        reached[i] = has_gradient[values[i]->id];
    free(has_gradient);
    return STEPC_OK;
}
