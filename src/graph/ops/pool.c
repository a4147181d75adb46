/* Pooling and its gradients. attr.shape is the result's. An average is a sum over a count. */
#include <inttypes.h>
#include <math.h>

#include "graph/ops/window.h"

#define POOLING(op, operands)                                                             \
    .name = #op, .kind = STEPC_OP_KERNEL, .operand_count = (operands),                    \
    .infer = stepc_infer_from_attributes, .evaluate = evaluate_##op, .image_operands = 3, \
    .result_layout = STEPC_RESULT_IMAGES, .describe = describe_pooling

static void describe_pooling(const stepc_node *node, const stepc_strides *in,
                             const stepc_strides *out, stepc_open_problem *problem)
{
    (void)in;
    (void)out;
    const stepc_shape *operand = &node->in[node->operand_count - 1]->shape;
    const stepc_shape *result = &node->out->shape;
    if (node->op == &stepc_op_max_pool)
        stepc_describe_window(STEPC_KERNEL_MAX_POOL, node, operand, result, problem);
    else if (node->op == &stepc_op_max_pool_grad)
        stepc_describe_window(STEPC_KERNEL_MAX_POOL_GRAD, node, result, operand, problem);
    else if (node->op == &stepc_op_sum_pool)
        stepc_describe_window(STEPC_KERNEL_SUM_POOL, node, operand, result, problem);
    else
        stepc_describe_window(STEPC_KERNEL_SUM_POOL_GRAD, node, result, operand, problem);
}

/* The element of x that a tap of element `index` of y reads, or -1 in the padding. */
static int64_t tap_element(const stepc_window *window, const stepc_array *x, const stepc_array *y,
                           int64_t index, int64_t tap)
{
    int64_t pixel = stepc_tap_pixel(window, x, y, index % stepc_plane_size(y), tap);
    return pixel < 0 ? -1 : index / stepc_plane_size(y) * stepc_plane_size(x) + pixel;
}

/* ---- max_pool(x) and max_pool_grad(x, dy) ---- */

/* -1 if a dilated window meets only padding. */
static int64_t largest_element(const stepc_window *window, const stepc_array *x,
                               const stepc_array *y, int64_t index)
{
    int64_t best = -1;
    for (int64_t tap = 0; tap < window->taps[0] * window->taps[1]; tap++) {
        int64_t at = tap_element(window, x, y, index, tap);
        if (at >= 0 && (best < 0 || x->data[at] > x->data[best] || isnan(x->data[at])))
            best = at;
    }
    return best;
}

static void evaluate_max_pool(const stepc_evaluation *e)
{
    for (int64_t i = 0; i < e->out->count; i++) {
        int64_t at = largest_element(&e->node->attr.window, e->in, e->out, i);
        e->out->data[i] = at < 0 ? -INFINITY : e->in->data[at];
    }
}

static void evaluate_max_pool_grad(const stepc_evaluation *e)
{
    const stepc_array *dy = &e->in[1];
    for (int64_t i = 0; i < dy->count; i++) {
        int64_t at = largest_element(&e->node->attr.window, e->in, dy, i);
        if (at >= 0)
            e->out->data[at] += dy->data[i];
    }
}

STEPC_GRADIENT_RULE(max_pool_gradient)
{
    stepc_attributes attr = {.window = node->attr.window, .shape = node->in[0]->shape};
    *dx = stepc_apply(g, &stepc_op_max_pool_grad, STEPC_OPERANDS(node->in[0], *dy), &attr);
}

const stepc_op stepc_op_max_pool = {POOLING(max_pool, 1), .gradient = max_pool_gradient};
const stepc_op stepc_op_max_pool_grad = {POOLING(max_pool_grad, 2),
                                         .gradient_kind = STEPC_GRADIENT_REFUSED};

/* ---- sum_pool(x) and sum_pool_grad(dy) ---- */

static void add_windows(const stepc_window *window, const stepc_array *x, const stepc_array *y,
                        bool into_x)
{
    for (int64_t i = 0; i < y->count; i++) {
        for (int64_t tap = 0; tap < window->taps[0] * window->taps[1]; tap++) {
            int64_t at = tap_element(window, x, y, i, tap);
            if (at >= 0 && into_x)
                x->data[at] += y->data[i];
            else if (at >= 0)
                y->data[i] += x->data[at];
        }
    }
}

static void evaluate_sum_pool(const stepc_evaluation *e)
{
    add_windows(&e->node->attr.window, e->in, e->out, false);
}

static void evaluate_sum_pool_grad(const stepc_evaluation *e)
{
    add_windows(&e->node->attr.window, e->out, e->in, true);
}

STEPC_GRADIENT_RULE(sum_pool_gradient)
{
    stepc_attributes attr = {.window = node->attr.window, .shape = node->in[0]->shape};
    *dx = stepc_apply(g, &stepc_op_sum_pool_grad, dy, &attr);
}

const stepc_op stepc_op_sum_pool = {POOLING(sum_pool, 1), .gradient = sum_pool_gradient};
const stepc_op stepc_op_sum_pool_grad = {POOLING(sum_pool_grad, 1),
                                         .gradient_kind = STEPC_GRADIENT_REFUSED};

/* ---- builders ---- */

static stepc_value *pool(stepc_graph *g, const char *name, const stepc_op *op, stepc_value *x,
                         stepc_pooling_options options)
{
    x = stepc_as_images(g, name, x);
    stepc_attributes attr = {.window.groups = 1};
    for (int i = 0; i < 2; i++) {
        attr.window.taps[i] = options.window[i];
        attr.window.stride[i] = options.stride[i] ? options.stride[i] : options.window[i];
        attr.window.padding[i] = options.padding[i];
        attr.window.dilation[i] = options.dilation[i] ? options.dilation[i] : 1;
        if (attr.window.dilation[i] != 1 && op != &stepc_op_max_pool)
            return stepc_graph_fail(g, STEPC_ERR_INPUT, "%s takes no dilation", name);
    }
    if (!x ||
        !stepc_slide(g, name, x, &attr.window, (int64_t[]){0, 0}, options.ceil_mode, &attr.shape))
        return NULL;
    for (int i = 0; i < 2; i++)
        if (options.padding[i] > options.window[i] / 2)
            return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                    "%s: the padding %" PRId64
                                    " is more than half of the window %" PRId64,
                                    name, options.padding[i], options.window[i]);
    return stepc_apply(g, op, &x, &attr);
}

stepc_value *stepc_max_pool2d(stepc_graph *g, stepc_value *x, stepc_pooling_options options)
{
    return pool(g, "max_pool2d", &stepc_op_max_pool, x, options);
}

/* How many positions each window averages along the height (0) or the width (1). Counted padding
 * still excludes what ceil_mode adds beyond it. */
static stepc_value *window_lengths(stepc_graph *g, const stepc_node *sums, int i,
                                   bool exclude_padding)
{
    const stepc_window *window = &sums->attr.window;
    double padding = (double)window->padding[i];
    double counted = exclude_padding ? 0 : padding;
    double input = (double)sums->in[0]->shape.dims[2 + i].coefficient;

    stepc_value *steps = stepc_iota(g, sums->out->shape.dims[2 + i]);
    stepc_value *begin =
        stepc_sub(g, stepc_scale(g, steps, (double)window->stride[i]), stepc_constant(g, padding));
    stepc_value *end = stepc_add(g, begin, stepc_constant(g, (double)window->taps[i]));
    end = stepc_minimum(g, end, stepc_constant(g, input + counted));
    return stepc_sub(g, end, stepc_maximum(g, begin, stepc_constant(g, -counted)));
}

stepc_value *stepc_avg_pool2d(stepc_graph *g, stepc_value *x, stepc_pooling_options options)
{
    stepc_value *sums = pool(g, "avg_pool2d", &stepc_op_sum_pool, x, options);
    if (!sums)
        return NULL;
    if (!options.ceil_mode && !options.exclude_padding)
        return stepc_scale(g, sums, 1 / (double)(options.window[0] * options.window[1]));
    stepc_value *heights = window_lengths(g, sums->node, 0, options.exclude_padding);
    stepc_value *widths = window_lengths(g, sums->node, 1, options.exclude_padding);
    heights = stepc_reshape(g, heights, (stepc_shape){2, {sums->shape.dims[2], stepc_fixed(1)}});
    return stepc_div(g, sums, stepc_mul(g, heights, widths));
}
