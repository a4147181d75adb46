/* Operations that only rearrange: reshape, permute and broadcast. */
#include <string.h>

#include "graph/ops/rules.h"

#define VIEW(op)                                                                       \
    .name = #op, .kind = STEPC_OP_VIEW, .operand_count = 1, .gradient = op##_gradient, \
    .evaluate = evaluate_##op, .view = op##_view

static void infer_new_shape(stepc_graph *g, stepc_node *node)
{
    stepc_infer_like_last_operand(g, node);
    node->out->shape = node->attr.shape;
}

/* ---- reshape to attr.shape ---- */

STEPC_GRADIENT_RULE(reshape_gradient)
{
    *dx = stepc_reshape(g, *dy, node->in[0]->shape);
}

static void evaluate_reshape(const stepc_evaluation *e)
{
    memcpy(e->out->data, e->in->data, (size_t)e->in->count * sizeof(double));
}

static bool reshape_view(const stepc_node *node, const stepc_strides *in, stepc_strides *out)
{
    stepc_walk walk = stepc_walk_of(&node->in[0]->shape, in, STEPC_ROW_MAJOR);
    return stepc_walk_split(&walk, &node->out->shape, out);
}

const stepc_op stepc_op_reshape = {VIEW(reshape), .infer = infer_new_shape};

stepc_value *stepc_reshape(stepc_graph *g, stepc_value *x, stepc_shape shape)
{
    if (!stepc_accepts(g, x) || !stepc_accepts_shape(g, &shape))
        return NULL;
    if (!stepc_dim_equal(stepc_shape_elements(&x->shape), stepc_shape_elements(&shape)))
        return stepc_graph_fail(
            g, STEPC_ERR_SHAPE, "reshape: %s and %s do not hold the same number of elements",
            stepc_describe_shape(&x->shape).text, stepc_describe_shape(&shape).text);
    if (x->node->op == &stepc_op_reshape)
        x = x->node->in[0];
    if (stepc_shape_equal(&x->shape, &shape))
        return x;
    return stepc_apply(g, &stepc_op_reshape, &x, &(stepc_attributes){.shape = shape});
}

/* ---- permute by attr.order ---- */

static void infer_permute(stepc_graph *g, stepc_node *node)
{
    stepc_infer_like_last_operand(g, node);
    for (int i = 0; i < node->out->shape.rank; i++)
        node->out->shape.dims[i] = node->in[0]->shape.dims[node->attr.order.axes[i]];
}

STEPC_GRADIENT_RULE(permute_gradient)
{
    stepc_axes inverse = {.count = node->out->shape.rank};
    for (int i = 0; i < inverse.count; i++)
        inverse.axes[node->attr.order.axes[i]] = i;
    *dx = stepc_permute(g, *dy, inverse);
}

static void evaluate_permute(const stepc_evaluation *e)
{
    int rank = e->in->rank;
    for (int64_t i = 0; i < e->out->count; i++) {
        int64_t position[STEPC_MAX_RANK] = {0};
        int64_t rest = i;
        for (int axis = rank - 1; axis >= 0; axis--) {
            position[e->node->attr.order.axes[axis]] = rest % e->out->sizes[axis];
            rest /= e->out->sizes[axis];
        }
        int64_t source = 0;
        for (int axis = 0; axis < rank; axis++)
            source = source * e->in->sizes[axis] + position[axis];
        e->out->data[i] = e->in->data[source];
    }
}

static bool permute_view(const stepc_node *node, const stepc_strides *in, stepc_strides *out)
{
    for (int i = 0; i < node->out->shape.rank; i++)
        out->of[i] = in->of[node->attr.order.axes[i]];
    return true;
}

const stepc_op stepc_op_permute = {VIEW(permute), .infer = infer_permute};

stepc_value *stepc_permute(stepc_graph *g, stepc_value *x, stepc_axes order)
{
    stepc_axis_set named;
    if (!stepc_resolve_axes(g, "permute", x, order, &named))
        return NULL;
    if (order.count != x->shape.rank)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE, "permute: %d axes given for shape %s",
                                order.count, stepc_describe_shape(&x->shape).text);
    stepc_attributes attr = {0};
    bool moves = false;
    for (int i = 0; i < order.count; i++) {
        attr.order.axes[i] = (order.axes[i] + order.count) % order.count;
        moves = moves || attr.order.axes[i] != i;
    }
    return moves ? stepc_apply(g, &stepc_op_permute, &x, &attr) : x;
}

/* ---- broadcast to attr.shape, which has the operand's rank ---- */

static stepc_axis_set stretched_axes(const stepc_node *node)
{
    stepc_axis_set axes = 0;
    for (int i = 0; i < node->out->shape.rank; i++)
        if (!stepc_dim_equal(node->in[0]->shape.dims[i], node->out->shape.dims[i]))
            axes |= 1U << i;
    return axes;
}

STEPC_GRADIENT_RULE(broadcast_gradient)
{
    stepc_value *total = stepc_sum_over(g, stepc_cast(g, *dy, STEPC_F32), stretched_axes(node));
    *dx = stepc_cast(g, total, node->out->dtype);
}

static void evaluate_broadcast(const stepc_evaluation *e)
{
    for (int64_t i = 0; i < e->out->count; i++)
        e->out->data[i] = e->in->data[stepc_shrunk_index(e->out, e->in, i)];
}

static bool broadcast_view(const stepc_node *node, const stepc_strides *in, stepc_strides *out)
{
    stepc_axis_set stretched = stretched_axes(node);
    for (int i = 0; i < node->out->shape.rank; i++)
        out->of[i] = stepc_has_axis(stretched, i) ? stepc_fixed(0) : in->of[i];
    return true;
}

const stepc_op stepc_op_broadcast = {VIEW(broadcast), .infer = infer_new_shape};

stepc_value *stepc_broadcast(stepc_graph *g, stepc_value *x, stepc_shape shape)
{
    if (!stepc_accepts(g, x) || !stepc_accepts_shape(g, &shape))
        return NULL;
    stepc_shape both;
    if (!stepc_shape_broadcast(&x->shape, &shape, &both) || !stepc_shape_equal(&both, &shape))
        return stepc_graph_fail(g, STEPC_ERR_SHAPE, "broadcast: %s does not stretch to %s",
                                stepc_describe_shape(&x->shape).text,
                                stepc_describe_shape(&shape).text);
    stepc_shape aligned = {.rank = shape.rank};
    int added = shape.rank - x->shape.rank;
    for (int i = 0; i < shape.rank; i++)
        aligned.dims[i] = i < added ? stepc_fixed(1) : x->shape.dims[i - added];
    x = stepc_reshape(g, x, aligned);
    if (stepc_shape_equal(&aligned, &shape))
        return x;
    return stepc_apply(g, &stepc_op_broadcast, &x, &(stepc_attributes){.shape = shape});
}
