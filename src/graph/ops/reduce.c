/* Sums, maxima and moments over attr.axes. Nodes keep those axes; the builders can drop them. */
#include <math.h>

#include "graph/ops/rules.h"

static void infer_reduction(stepc_graph *g, stepc_node *node)
{
    stepc_infer_like_last_operand(g, node);
    stepc_shape *shape = &node->out->shape;
    for (int i = 0; i < shape->rank; i++)
        if (stepc_has_axis(node->attr.axes, i))
            shape->dims[i] = stepc_fixed(1);
    for (int i = 1; i < node->result_count; i++) {
        node->out[i].dtype = node->out->dtype;
        node->out[i].shape = *shape;
    }
}

#define REDUCTION(op, how)                                                                 \
    .name = #op, .kind = STEPC_OP_REDUCTION, .operand_count = 1, .infer = infer_reduction, \
    .gradient = op##_gradient, .evaluate = evaluate_##op, .reduction = (how)

static stepc_value *divide_by_count(stepc_graph *g, stepc_value *total, const stepc_value *x,
                                    stepc_axis_set axes)
{
    stepc_shape shape = stepc_shape_of(x);
    return stepc_div(g, total, stepc_size(g, stepc_shape_product(&shape, axes)));
}

/* ---- sum ---- */

STEPC_GRADIENT_RULE(sum_gradient)
{
    *dx = stepc_broadcast(g, *dy, node->in[0]->shape);
}

static void evaluate_sum(const stepc_evaluation *e)
{
    for (int64_t i = 0; i < e->in->count; i++)
        e->out->data[stepc_shrunk_index(e->in, e->out, i)] += e->in->data[i];
}

const stepc_op stepc_op_sum = {REDUCTION(sum, STEPC_REDUCE_SUM)};

stepc_value *stepc_sum_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes)
{
    return stepc_apply(g, &stepc_op_sum, &x, &(stepc_attributes){.axes = axes});
}

stepc_value *stepc_mean_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes)
{
    return divide_by_count(g, stepc_sum_over(g, x, axes), x, axes);
}

/* ---- max ---- */

STEPC_GRADIENT_RULE(max_gradient)
{
    stepc_value *is_largest = stepc_cast(g, stepc_equal(g, node->in[0], node->out), STEPC_F32);
    stepc_value *share = stepc_div(g, *dy, stepc_sum_over(g, is_largest, node->attr.axes));
    *dx = stepc_mul(g, is_largest, share);
}

static void evaluate_max(const stepc_evaluation *e)
{
    for (int64_t i = 0; i < e->out->count; i++)
        e->out->data[i] = -INFINITY;
    for (int64_t i = 0; i < e->in->count; i++) {
        double *largest = &e->out->data[stepc_shrunk_index(e->in, e->out, i)];
        if (e->in->data[i] > *largest || isnan(e->in->data[i]))
            *largest = e->in->data[i];
    }
}

const stepc_op stepc_op_max = {REDUCTION(max, STEPC_REDUCE_MAX)};

stepc_value *stepc_max_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes)
{
    return stepc_apply(g, &stepc_op_max, &x, &(stepc_attributes){.axes = axes});
}

/* ---- moments: the mean and the variance ---- */

STEPC_GRADIENT_RULE(moments_gradient)
{
    stepc_value *x = node->in[0];
    stepc_axis_set axes = node->attr.axes;
    if (dy[0])
        *dx = stepc_broadcast(g, divide_by_count(g, dy[0], x, axes), x->shape);
    if (dy[1]) {
        stepc_value *slope = divide_by_count(g, stepc_scale(g, dy[1], 2), x, axes);
        stepc_value *spread = stepc_mul(g, stepc_sub(g, x, node->out), slope);
        *dx = dy[0] ? stepc_add(g, *dx, spread) : spread;
    }
}

static void evaluate_moments(const stepc_evaluation *e)
{
    double count = (double)e->in->count / (double)e->out->count;
    double *mean = e->out[0].data;
    double *variance = e->out[1].data;
    evaluate_sum(e);
    for (int64_t i = 0; i < e->out->count; i++)
        mean[i] /= count;
    for (int64_t i = 0; i < e->in->count; i++) {
        int64_t at = stepc_shrunk_index(e->in, e->out, i);
        double deviation = e->in->data[i] - mean[at];
        variance[at] += deviation * deviation / count;
    }
}

const stepc_op stepc_op_moments = {REDUCTION(moments, STEPC_REDUCE_MOMENTS), .extra_results = 1};

stepc_moments stepc_moments_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes)
{
    stepc_node *node = stepc_add_node(g, &stepc_op_moments, &x, &(stepc_attributes){.axes = axes});
    return node ? (stepc_moments){&node->out[0], &node->out[1]} : (stepc_moments){0};
}

/* ---- builders ---- */

stepc_axes stepc_all_axes(const stepc_value *x)
{
    return (stepc_axes){stepc_shape_of(x).rank, {0, 1, 2, 3, 4, 5, 6, 7}};
}

static stepc_value *drop_axes(stepc_graph *g, stepc_value *x, stepc_axis_set axes)
{
    stepc_shape full = stepc_shape_of(x);
    stepc_shape shape = {0};
    for (int i = 0; i < full.rank; i++)
        if (!stepc_has_axis(axes, i))
            shape.dims[shape.rank++] = full.dims[i];
    return stepc_reshape(g, x, shape);
}

typedef stepc_value *reducer(stepc_graph *g, stepc_value *x, stepc_axis_set axes);

static stepc_value *reduce(stepc_graph *g, const char *name, reducer *over, stepc_value *x,
                           stepc_axes axes, bool keep)
{
    stepc_axis_set set;
    if (!stepc_resolve_axes(g, name, x, axes, &set))
        return NULL;
    return drop_axes(g, over(g, stepc_as_float32(g, name, x), set), keep ? 0 : set);
}

stepc_value *stepc_sum(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep)
{
    return reduce(g, "sum", stepc_sum_over, x, axes, keep);
}

stepc_value *stepc_mean(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep)
{
    return reduce(g, "mean", stepc_mean_over, x, axes, keep);
}

stepc_value *stepc_max(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep)
{
    return reduce(g, "max", stepc_max_over, x, axes, keep);
}

stepc_moments stepc_mean_and_variance(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep)
{
    stepc_axis_set set;
    if (!stepc_resolve_axes(g, "mean_and_variance", x, axes, &set))
        return (stepc_moments){0};
    stepc_moments moments = stepc_moments_over(g, stepc_as_float32(g, "mean_and_variance", x), set);
    moments.mean = drop_axes(g, moments.mean, keep ? 0 : set);
    moments.variance = drop_axes(g, moments.variance, keep ? 0 : set);
    return moments;
}
