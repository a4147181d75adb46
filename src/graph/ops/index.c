/* Reading and adding at positions that are data. Nodes see their tensors as [outer, n, inner] and
 * index the middle axis. The builders check the positions; the nodes only clamp them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "graph/ops/rules.h"

/* The element of `table` that element `at` of `positions` names. */
static int64_t named_element(const stepc_array *table, const stepc_array *positions, int64_t at)
{
    int64_t inner = table->sizes[2];
    int64_t row = (int64_t)fmin(fmax(positions->data[at], 0), (double)table->sizes[1] - 1);
    return (at / inner / positions->sizes[1] * table->sizes[1] + row) * inner + at % inner;
}

static void describe_indexing(const stepc_node *node, const stepc_strides *in,
                              const stepc_strides *out, stepc_open_problem *problem)
{
    (void)out;
    bool gathers = node->op == &stepc_op_gather;
    const stepc_shape *table = gathers ? &node->in[0]->shape : &node->out->shape;
    stepc_index_problem *fields = &problem->fixed.index;
    problem->fixed.kind = gathers ? STEPC_KERNEL_GATHER : STEPC_KERNEL_SCATTER_ADD;
    fields->element_bytes = (int64_t)stepc_dtype_size(node->out->dtype);
    stepc_open_field(problem, &fields->outer, table->dims[0]);
    stepc_open_field(problem, &fields->rows, table->dims[1]);
    stepc_open_field(problem, &fields->inner, table->dims[2]);
    stepc_open_field(problem, &fields->picks, node->in[1]->shape.dims[1]);
    for (int i = 0; i < 3; i++) {
        stepc_open_field(problem, &fields->value_strides[i], in[0].of[i]);
        stepc_open_field(problem, &fields->position_strides[i], in[1].of[i]);
    }
}

#define INDEXING(op)                                                                            \
    .name = #op, .kind = STEPC_OP_KERNEL, .operand_count = 2,                                   \
    .infer = stepc_infer_from_attributes, .gradient = op##_gradient, .evaluate = evaluate_##op, \
    .result_layout = STEPC_RESULT_ROW_MAJOR, .describe = describe_indexing

static stepc_value *apply(stepc_graph *g, const stepc_op *op, stepc_value *values,
                          stepc_value *positions, stepc_shape result)
{
    return stepc_apply(g, op, STEPC_OPERANDS(values, positions),
                       &(stepc_attributes){.shape = result, .dtype = stepc_dtype_of(values)});
}

/* ---- gather(table, positions) and its gradient, scatter_add(values, positions) ---- */

STEPC_GRADIENT_RULE(gather_gradient)
{
    stepc_value *values = stepc_cast(g, *dy, STEPC_F32);
    stepc_value *sums = apply(g, &stepc_op_scatter_add, values, node->in[1], node->in[0]->shape);
    *dx = stepc_cast(g, sums, node->out->dtype);
}

static void evaluate_gather(const stepc_evaluation *e)
{
    for (int64_t i = 0; i < e->out->count; i++)
        e->out->data[i] = e->in[0].data[named_element(&e->in[0], &e->in[1], i)];
}

const stepc_op stepc_op_gather = {INDEXING(gather)};

STEPC_GRADIENT_RULE(scatter_add_gradient)
{
    *dx = apply(g, &stepc_op_gather, *dy, node->in[1], node->in[0]->shape);
}

static void evaluate_scatter_add(const stepc_evaluation *e)
{
    for (int64_t i = 0; i < e->in->count; i++)
        e->out->data[named_element(e->out, &e->in[1], i)] += e->in[0].data[i];
}

const stepc_op stepc_op_scatter_add = {INDEXING(scatter_add)};

/* ---- builders ---- */

static stepc_shape folded_around(const stepc_shape *shape, int axis)
{
    return (stepc_shape){3,
                         {stepc_shape_product(shape, (1U << axis) - 1), shape->dims[axis],
                          stepc_shape_product(shape, ~0U << (axis + 1))}};
}

/* Checks `positions` against the table's length, and stretches them over x's other axes. */
static stepc_value *checked_positions(stepc_graph *g, const char *name, const stepc_value *x,
                                      int axis, stepc_value *positions, stepc_dim length)
{
    if (!stepc_accepts(g, positions) || !stepc_accepts_shape(g, &(stepc_shape){1, {length}}))
        return NULL;
    stepc_shape shape = x->shape, both;
    shape.dims[axis] = positions->shape.dims[axis];
    if (positions->dtype != STEPC_I64 || positions->shape.rank != shape.rank ||
        !stepc_shape_broadcast(&positions->shape, &shape, &both) ||
        !stepc_shape_equal(&both, &shape))
        return stepc_graph_fail(
            g, STEPC_ERR_SHAPE,
            "%s: the indices are %s %s, but must be int64 and stretch over the other axes of %s",
            name, stepc_dtype_name(positions->dtype), stepc_describe_shape(&positions->shape).text,
            stepc_describe_shape(&x->shape).text);
    char message[80] = "an index is out of range";
    if (stepc_dim_is_fixed(length))
        snprintf(message, sizeof message, "an index is not from 0 to %" PRId64,
                 length.coefficient - 1);
    stepc_value *from_zero = stepc_less_equal(g, stepc_constant(g, 0), positions);
    stepc_value *below_length = stepc_less(g, positions, stepc_size(g, length));
    stepc_check(g, stepc_logical_and(g, from_zero, below_length), positions, STEPC_ERR_INPUT,
                message);
    return stepc_broadcast(g, positions, shape);
}

static stepc_value *apply_along(stepc_graph *g, const stepc_op *op, stepc_value *x, int axis,
                                stepc_value *positions, stepc_shape result)
{
    x = stepc_reshape(g, x, folded_around(&x->shape, axis));
    positions = stepc_reshape(g, positions, folded_around(&positions->shape, axis));
    return stepc_reshape(g, apply(g, op, x, positions, folded_around(&result, axis)), result);
}

stepc_value *stepc_gather(stepc_graph *g, stepc_value *x, int axis, stepc_value *indices)
{
    if (!stepc_resolve_axis(g, "gather", x, &axis))
        return NULL;
    indices = checked_positions(g, "gather", x, axis, indices, x->shape.dims[axis]);
    return indices ? apply_along(g, &stepc_op_gather, x, axis, indices, indices->shape) : NULL;
}

stepc_value *stepc_scatter_add(stepc_graph *g, stepc_value *x, int axis, stepc_value *indices,
                               stepc_dim length)
{
    x = stepc_as_float32(g, "scatter_add", x);
    if (!stepc_resolve_axis(g, "scatter_add", x, &axis))
        return NULL;
    indices = checked_positions(g, "scatter_add", x, axis, indices, length);
    indices = stepc_broadcast(g, indices, x->shape);
    stepc_shape result = x->shape;
    result.dims[axis] = length;
    return indices ? apply_along(g, &stepc_op_scatter_add, x, axis, indices, result) : NULL;
}
