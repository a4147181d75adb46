/* The user's own operations. attr.custom describes one, and attr.integer numbers its calls, since a
 * callback may give equal inputs different results. */
#include "graph/ops/custom.h"

#include "graph/ops/rules.h"

static bool is_differentiable(const stepc_value *value, unsigned constants, int index)
{
    return stepc_is_float(value->dtype) && !(constants >> index & 1U);
}

bool stepc_call_input_has_gradient(const stepc_node *call, int input)
{
    return is_differentiable(call->in[input], call->attr.custom->op.constant_inputs, input);
}

bool stepc_call_output_has_gradient(const stepc_node *call, int output)
{
    const stepc_custom_op *custom = &call->attr.custom->op;
    const stepc_value *value =
        call->op == &stepc_op_call ? &call->out[output] : call->in[custom->input_count + output];
    return is_differentiable(value, custom->constant_outputs, output);
}

/* ---- call(inputs) ---- */

static stepc_arity call_arity(const stepc_attributes *attr)
{
    return (stepc_arity){attr->custom->op.input_count, attr->custom->op.output_count};
}

static void infer_call(stepc_graph *g, stepc_node *node)
{
    const stepc_tensor_type *types = node->attr.custom->outputs;
    for (int i = 0; i < node->result_count && stepc_accepts_dtype(g, types[i].dtype); i++) {
        node->out[i].dtype = types[i].dtype;
        node->out[i].shape = types[i].shape;
    }
}

STEPC_GRADIENT_RULE(call_gradient)
{
    const stepc_custom_op *custom = &node->attr.custom->op;
    if (!custom->gradient) {
        stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED,
                         "the custom operation %s has no gradient callback, but the loss needs one",
                         custom->name);
        return;
    }
    stepc_value *operands[STEPC_MAX_OPERANDS];
    stepc_value **outputs = operands + node->operand_count;
    stepc_value **gradients = outputs + node->result_count;
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = node->in[i];
    for (int i = 0; i < node->result_count; i++) {
        outputs[i] = &node->out[i];
        stepc_value *zeros = stepc_typed_constant(g, outputs[i]->dtype, 0);
        if (stepc_call_output_has_gradient(node, i))
            zeros = stepc_broadcast(g, zeros, outputs[i]->shape);
        gradients[i] = dy[i] ? dy[i] : zeros;
    }
    stepc_node *call = stepc_add_node(g, &stepc_op_call_gradient, operands, &node->attr);
    for (int i = 0; call && i < node->operand_count; i++)
        dx[i] = stepc_call_input_has_gradient(node, i) ? &call->out[i] : NULL;
}

const stepc_op stepc_op_call = {.name = "call",
                                .kind = STEPC_OP_CALL,
                                .arity = call_arity,
                                .infer = infer_call,
                                .gradient = call_gradient};

/* ---- call_gradient(inputs, outputs, their gradients). Scalars stand for absent gradients. ---- */

static stepc_arity call_gradient_arity(const stepc_attributes *attr)
{
    int inputs = attr->custom->op.input_count;
    return (stepc_arity){inputs + 2 * attr->custom->op.output_count, inputs};
}

static void infer_call_gradient(stepc_graph *g, stepc_node *node)
{
    (void)g;
    for (int i = 0; i < node->result_count; i++) {
        node->out[i].dtype = node->in[i]->dtype;
        if (stepc_call_input_has_gradient(node, i))
            node->out[i].shape = node->in[i]->shape;
    }
}

const stepc_op stepc_op_call_gradient = {.name = "call_gradient",
                                         .kind = STEPC_OP_CALL,
                                         .arity = call_gradient_arity,
                                         .infer = infer_call_gradient,
                                         .gradient_kind = STEPC_GRADIENT_REFUSED};

/* ---- the builder ---- */

static bool accepts_op(stepc_graph *g, const stepc_custom_op *op, bool has_lists)
{
    if (!op || !op->name || !*op->name || !op->shape || !op->forward)
        stepc_graph_fail(g, STEPC_ERR_INPUT,
                         "a custom operation needs a name, a shape rule and a forward callback");
    else if ((unsigned)op->input_count > STEPC_MAX_CUSTOM_TENSORS || op->output_count < 1 ||
             op->output_count > STEPC_MAX_CUSTOM_TENSORS)
        stepc_graph_fail(g, STEPC_ERR_INPUT,
                         "%s has %d inputs and %d outputs; each may be at most %d, and it needs an "
                         "output",
                         op->name, op->input_count, op->output_count, STEPC_MAX_CUSTOM_TENSORS);
    else if (!has_lists)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "%s: the list of inputs or outputs is NULL", op->name);
    else
        return stepc_graph_ok(g);
    return false;
}

static stepc_value *detached_if(stepc_graph *g, stepc_value *value, unsigned constants, int index)
{
    return constants >> index & 1U ? stepc_detach(g, value) : value;
}

static stepc_node *add_call(stepc_graph *g, const stepc_custom_op *op, stepc_value *const *inputs)
{
    stepc_value *operands[STEPC_MAX_CUSTOM_TENSORS] = {0};
    stepc_tensor_type types[STEPC_MAX_CUSTOM_TENSORS] = {0};
    for (int i = 0; i < op->input_count; i++) {
        operands[i] = detached_if(g, inputs[i], op->constant_inputs, i);
        if (!stepc_accepts(g, operands[i]))
            return NULL;
        types[i] = (stepc_tensor_type){operands[i]->dtype, operands[i]->shape};
    }
    stepc_typed_custom_op typed = {.op = *op};
    stepc_error err = {.message = "its shape rule failed"};
    stepc_status status = op->shape(op->context, types, typed.outputs, &err);
    if (status != STEPC_OK)
        stepc_graph_fail(g, status, "%s: %.*s", op->name, (int)sizeof err.message, err.message);
    return stepc_add_node(g, &stepc_op_call, operands,
                          &(stepc_attributes){.custom = &typed, .integer = (int64_t)g->node_count});
}

void stepc_custom(stepc_graph *g, const stepc_custom_op *op, stepc_value *const *inputs,
                  stepc_value **outputs)
{
    bool has_lists = outputs && op && (inputs || op->input_count == 0);
    stepc_node *call = accepts_op(g, op, has_lists) ? add_call(g, op, inputs) : NULL;
    for (int i = 0; op && outputs && i < op->output_count && i < STEPC_MAX_CUSTOM_TENSORS; i++)
        outputs[i] = call ? detached_if(g, &call->out[i], op->constant_outputs, i) : NULL;
}
