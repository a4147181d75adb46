/* What a step does to the world: outputs, checks and assignments. Back ends give them meaning. */
#include "graph/ops/effect.h"

#include "graph/ops/rows.h"
#include "graph/ops/rules.h"

#define EFFECT(op_name, operands)                                            \
    .name = (op_name), .kind = STEPC_OP_EFFECT, .operand_count = (operands), \
    .gradient_kind = STEPC_GRADIENT_STOPS

/* attr.text is the name. */
const stepc_op stepc_op_output = {EFFECT("output", 1)};

void stepc_output(stepc_graph *graph, const char *name, stepc_value *value)
{
    if (!stepc_accepts_name(graph, name))
        return;
    const stepc_node *old = stepc_find_node(graph, &stepc_op_output, name);
    if (old && old->in[0] != value)
        stepc_graph_fail(graph, STEPC_ERR_INPUT, "there are two outputs named '%s'", name);
    stepc_add_node(graph, &stepc_op_output, &value, &(stepc_attributes){.text = name});
}

/* Operands: the variable and its next value. attr.text is the variable's name. */
const stepc_op stepc_op_assign = {EFFECT("assign", 2)};

/* The same with the rows as a third operand, and a value for those alone. */
const stepc_op stepc_op_assign_rows = {EFFECT("assign_rows", 3)};

void stepc_assign_rows(stepc_graph *graph, stepc_value *variable, stepc_value *rows,
                       stepc_value *values)
{
    stepc_shape shape = stepc_shape_of(variable);
    if (!stepc_accepts(graph, variable) || !stepc_accepts(graph, values) ||
        (rows && !stepc_accepts_rows(graph, variable, rows, &shape)))
        return;
    const char *name = variable->node->attr.text;
    if (stepc_is_untyped(values))
        values = stepc_broadcast(graph, stepc_cast(graph, values, variable->dtype), shape);
    if (!values)
        return;
    if (variable->node->op != &stepc_op_variable)
        stepc_graph_fail(graph, STEPC_ERR_INPUT,
                         "only a variable can be assigned, not the result of %s",
                         variable->node->op->name);
    else if (stepc_find_node(graph, &stepc_op_assign, name) ||
             stepc_find_node(graph, &stepc_op_assign_rows, name))
        stepc_graph_fail(graph, STEPC_ERR_INPUT, "variable '%s' is assigned twice", name);
    else if (variable->dtype != values->dtype || !stepc_shape_equal(&shape, &values->shape))
        stepc_graph_fail(graph, STEPC_ERR_SHAPE, "variable '%s' is %s %s%s but is assigned %s %s",
                         name, stepc_dtype_name(variable->dtype), stepc_describe_shape(&shape).text,
                         rows ? " in these rows" : "", stepc_dtype_name(values->dtype),
                         stepc_describe_shape(&values->shape).text);
    stepc_add_node(graph, rows ? &stepc_op_assign_rows : &stepc_op_assign,
                   STEPC_OPERANDS(variable, values, rows), &(stepc_attributes){.text = name});
}

void stepc_assign(stepc_graph *graph, stepc_value *variable, stepc_value *value)
{
    stepc_assign_rows(graph, variable, NULL, value);
}

/* Operands: what must hold, and what to show. attr.text is the message, attr.integer the status. */
const stepc_op stepc_op_check = {EFFECT("check", 2)};

void stepc_check(stepc_graph *graph, stepc_value *holds, stepc_value *shown, stepc_status status,
                 const char *message)
{
    if (!stepc_accepts_name(graph, message) || !stepc_accepts(graph, shown) ||
        !stepc_promote(graph, "check", STEPC_BOOLEANS, &holds, 1))
        return;
    if (status == STEPC_OK)
        stepc_graph_fail(graph, STEPC_ERR_INPUT, "a check cannot fail with STEPC_OK");
    if (!stepc_shape_equal(&holds->shape, &shown->shape))
        stepc_graph_fail(
            graph, STEPC_ERR_SHAPE, "check: the condition is %s but what it shows is %s",
            stepc_describe_shape(&holds->shape).text, stepc_describe_shape(&shown->shape).text);
    stepc_add_node(graph, &stepc_op_check,
                   STEPC_OPERANDS(holds, stepc_cast(graph, shown, STEPC_F64)),
                   &(stepc_attributes){.text = message, .integer = status});
}
