#include "graph/ops/rules.h"

#include <math.h>

void stepc_infer_like_last_operand(stepc_graph *g, stepc_node *node)
{
    (void)g;
    const stepc_value *last = node->in[node->operand_count - 1];
    node->out->dtype = last->dtype;
    node->out->shape = last->shape;
}

void stepc_infer_from_attributes(stepc_graph *g, stepc_node *node)
{
    (void)g;
    node->out->dtype = node->attr.dtype;
    node->out->shape = node->attr.shape;
}

/* The value with the highest rank decides the common type: floats over integers over booleans,
 * then tensors over scalars over untyped constants, then the wider type. */
static int promotion_rank(const stepc_value *value)
{
    int category = stepc_is_float(value->dtype) ? 2 : value->dtype == STEPC_I64;
    if (stepc_is_untyped(value)) {
        double number = value->node->attr.number;
        bool is_integer = number == trunc(number) && fabs(number) <= 0x1p53;
        return 8 * (is_integer ? 1 : 2);
    }
    return 8 * category + (value->shape.rank > 0 ? 4 : 2) + (value->dtype == STEPC_F64);
}

bool stepc_promote(stepc_graph *g, const char *name, stepc_operand_kind kind, stepc_value **values,
                   int count)
{
    const stepc_value *decisive = values[0];
    for (int i = 0; i < count; i++) {
        if (!stepc_accepts(g, values[i]))
            return false;
        if (promotion_rank(values[i]) > promotion_rank(decisive))
            decisive = values[i];
    }
    stepc_dtype dtype = decisive->dtype;
    if (kind == STEPC_FLOATS && !stepc_is_float(dtype))
        dtype = STEPC_F32;
    if (kind == STEPC_NUMBERS && dtype == STEPC_BOOL)
        stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s needs numbers, not booleans: cast them", name);
    if (kind == STEPC_BOOLEANS && dtype != STEPC_BOOL)
        stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s needs booleans, not %s", name,
                         stepc_dtype_name(dtype));
    for (int i = 0; i < count; i++)
        values[i] = stepc_cast(g, values[i], dtype);
    return stepc_graph_ok(g);
}

stepc_value *stepc_apply_broadcast(stepc_graph *g, const stepc_op *op, stepc_value **operands)
{
    stepc_shape shape = STEPC_SCALAR;
    for (int i = 0; i < op->operand_count; i++) {
        if (!stepc_accepts(g, operands[i]))
            return NULL;
        if (!stepc_shape_broadcast(&shape, &operands[i]->shape, &shape))
            return stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s: shapes %s and %s do not broadcast",
                                    op->name, stepc_describe_shape(&shape).text,
                                    stepc_describe_shape(&operands[i]->shape).text);
    }
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = stepc_broadcast(g, operands[i], shape);
    return stepc_apply(g, op, operands, NULL);
}

stepc_value *stepc_unary(stepc_graph *g, const stepc_op *op, stepc_operand_kind kind,
                         stepc_value *x)
{
    return stepc_promote(g, op->name, kind, &x, 1) ? stepc_apply(g, op, &x, NULL) : NULL;
}

stepc_value *stepc_binary(stepc_graph *g, const stepc_op *op, stepc_operand_kind kind,
                          stepc_value *a, stepc_value *b)
{
    stepc_value *operands[STEPC_MAX_PLAIN_OPERANDS] = {a, b};
    if (!stepc_promote(g, op->name, kind, operands, 2))
        return NULL;
    return stepc_apply_broadcast(g, op, operands);
}

bool stepc_resolve_axes(stepc_graph *g, const char *name, const stepc_value *x, stepc_axes axes,
                        stepc_axis_set *set)
{
    *set = 0;
    if (!stepc_accepts(g, x))
        return false;
    int rank = x->shape.rank;
    if (axes.count < 0 || axes.count > rank)
        stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s: %d axes given for shape %s", name, axes.count,
                         stepc_describe_shape(&x->shape).text);
    for (int i = 0; stepc_graph_ok(g) && i < axes.count; i++) {
        int axis = axes.axes[i] < 0 ? axes.axes[i] + rank : axes.axes[i];
        if (axis < 0 || axis >= rank)
            stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s: shape %s has no axis %d", name,
                             stepc_describe_shape(&x->shape).text, axes.axes[i]);
        else if (stepc_has_axis(*set, axis))
            stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s: axis %d is given twice", name, axis);
        else
            *set |= 1U << axis;
    }
    return stepc_graph_ok(g);
}

bool stepc_resolve_axis(stepc_graph *g, const char *name, const stepc_value *x, int *axis)
{
    stepc_axis_set set;
    if (!stepc_resolve_axes(g, name, x, STEPC_AXES(*axis), &set))
        return false;
    *axis = __builtin_ctz(set);
    return true;
}

stepc_value *stepc_as_float32(stepc_graph *g, const char *name, stepc_value *x)
{
    if (stepc_dtype_of(x) != STEPC_F32)
        return stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED,
                                "%s works on float32, not %s: cast its operand", name,
                                stepc_dtype_name(x->dtype));
    return stepc_cast(g, x, STEPC_F32);
}

int64_t stepc_shrunk_index(const stepc_array *large, const stepc_array *small, int64_t index)
{
    int64_t result = 0;
    int64_t stride = 1;
    for (int axis = large->rank - 1; axis >= 0; axis--) {
        if (small->sizes[axis] > 1)
            result += index % large->sizes[axis] * stride;
        index /= large->sizes[axis];
        stride *= small->sizes[axis];
    }
    return result;
}

int64_t stepc_elements_behind(const stepc_array *array, int axis)
{
    int64_t count = 1;
    for (int later = axis + 1; later < array->rank; later++)
        count *= array->sizes[later];
    return count;
}
