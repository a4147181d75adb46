/* Convolution and its two gradients. The three are one sum of products, x * weight * y, with a
 * different factor as the unknown. attr.shape is the result's. */
#include <inttypes.h>

#include "graph/ops/window.h"

typedef enum {
    UNKNOWN_Y,
    UNKNOWN_X,
    UNKNOWN_WEIGHT
} unknown;

/* Adds the terms that link one plane of x with one plane of y. */
static void add_plane_terms(const stepc_window *window, unknown wanted, const stepc_array *x,
                            double *x_plane, double *taps, const stepc_array *y, double *y_plane)
{
    for (int64_t pixel = 0; pixel < stepc_plane_size(y); pixel++) {
        for (int64_t tap = 0; tap < window->taps[0] * window->taps[1]; tap++) {
            int64_t source = stepc_tap_pixel(window, x, y, pixel, tap);
            if (source < 0)
                continue;
            if (wanted == UNKNOWN_Y)
                y_plane[pixel] += x_plane[source] * taps[tap];
            else if (wanted == UNKNOWN_X)
                x_plane[source] += y_plane[pixel] * taps[tap];
            else
                taps[tap] += y_plane[pixel] * x_plane[source];
        }
    }
}

static void add_terms(const stepc_window *window, unknown wanted, const stepc_array *x,
                      const stepc_array *weight, const stepc_array *y)
{
    int64_t filters = y->sizes[1];
    int64_t group_channels = weight->sizes[1];
    for (int64_t y_plane = 0; y_plane < y->sizes[0] * filters; y_plane++) {
        int64_t filter = y_plane % filters;
        int64_t group = filter / (filters / window->groups);
        for (int64_t channel = 0; channel < group_channels; channel++) {
            int64_t x_plane = y_plane / filters * x->sizes[1] + group * group_channels + channel;
            add_plane_terms(window, wanted, x, x->data + x_plane * stepc_plane_size(x),
                            weight->data +
                                (filter * group_channels + channel) * stepc_plane_size(weight),
                            y, y->data + y_plane * stepc_plane_size(y));
        }
    }
}

static void describe(stepc_kernel_kind kind, const stepc_node *node, const stepc_value *x,
                     const stepc_strides *weight, const stepc_value *y, stepc_open_problem *problem)
{
    stepc_describe_window(kind, node, &x->shape, &y->shape, problem);
    for (int i = 0; i < 4; i++)
        stepc_open_field(problem, &problem->fixed.window.weight_strides[i], weight->of[i]);
}

#define CONVOLUTION(op)                                       \
    .name = #op, .kind = STEPC_OP_KERNEL, .operand_count = 2, \
    .infer = stepc_infer_from_attributes, .evaluate = evaluate_##op, .describe = describe_##op

/* ---- conv(x, weight) ---- */

STEPC_GRADIENT_RULE(conv_gradient)
{
    stepc_value *x = node->in[0];
    stepc_value *weight = node->in[1];
    stepc_attributes attr = {.window = node->attr.window, .shape = weight->shape};
    dx[1] = stepc_apply(g, &stepc_op_conv_weight_grad, STEPC_OPERANDS(x, *dy), &attr);
    attr.shape = x->shape;
    dx[0] = stepc_apply(g, &stepc_op_conv_input_grad, STEPC_OPERANDS(*dy, weight), &attr);
}

static void evaluate_conv(const stepc_evaluation *e)
{
    add_terms(&e->node->attr.window, UNKNOWN_Y, &e->in[0], &e->in[1], e->out);
}

static void describe_conv(const stepc_node *node, const stepc_strides *in, const stepc_strides *out,
                          stepc_open_problem *problem)
{
    (void)out;
    describe(STEPC_KERNEL_CONV, node, node->in[0], &in[1], node->out, problem);
}

const stepc_op stepc_op_conv = {CONVOLUTION(conv), .gradient = conv_gradient, .image_operands = 1,
                                .result_layout = STEPC_RESULT_IMAGES};

/* ---- conv_input_grad(dy, weight) ---- */

/* It is also the transposed convolution, and so has gradients of its own. */
STEPC_GRADIENT_RULE(conv_input_grad_gradient)
{
    stepc_value *y = node->in[0];
    stepc_value *weight = node->in[1];
    stepc_attributes attr = {.window = node->attr.window, .shape = weight->shape};
    dx[1] = stepc_apply(g, &stepc_op_conv_weight_grad, STEPC_OPERANDS(*dy, y), &attr);
    attr.shape = y->shape;
    dx[0] = stepc_apply(g, &stepc_op_conv, STEPC_OPERANDS(*dy, weight), &attr);
}

static void evaluate_conv_input_grad(const stepc_evaluation *e)
{
    add_terms(&e->node->attr.window, UNKNOWN_X, e->out, &e->in[1], &e->in[0]);
}

static void describe_conv_input_grad(const stepc_node *node, const stepc_strides *in,
                                     const stepc_strides *out, stepc_open_problem *problem)
{
    (void)out;
    describe(STEPC_KERNEL_CONV_INPUT_GRAD, node, node->out, &in[1], node->in[0], problem);
}

const stepc_op stepc_op_conv_input_grad = {
    CONVOLUTION(conv_input_grad), .gradient = conv_input_grad_gradient, .image_operands = 1,
    .result_layout = STEPC_RESULT_IMAGES};

/* ---- conv_weight_grad(x, dy) ---- */

static void evaluate_conv_weight_grad(const stepc_evaluation *e)
{
    add_terms(&e->node->attr.window, UNKNOWN_WEIGHT, &e->in[0], e->out, &e->in[1]);
}

static void describe_conv_weight_grad(const stepc_node *node, const stepc_strides *in,
                                      const stepc_strides *out, stepc_open_problem *problem)
{
    (void)in;
    describe(STEPC_KERNEL_CONV_WEIGHT_GRAD, node, node->in[0], out, node->in[1], problem);
}

const stepc_op stepc_op_conv_weight_grad = {
    CONVOLUTION(conv_weight_grad), .gradient_kind = STEPC_GRADIENT_REFUSED, .image_operands = 3,
    .result_layout = STEPC_RESULT_ANY_ORDER};

/* ---- builders ---- */

/* The weight has four axes. */
static stepc_window window_of(const stepc_value *weight, stepc_conv_options options)
{
    stepc_window window = {.groups = options.groups};
    for (int i = 0; i < 2; i++) {
        window.taps[i] = weight->shape.dims[2 + i].coefficient;
        window.stride[i] = options.stride[i] ? options.stride[i] : 1;
        window.dilation[i] = options.dilation[i] ? options.dilation[i] : 1;
        window.padding[i] = options.padding[i];
    }
    return window;
}

static bool weight_fits(const stepc_shape *x, const stepc_shape *weight, int64_t groups)
{
    if (weight->rank != 4 || !stepc_dim_is_fixed(stepc_shape_elements(weight)) || groups < 1)
        return false;
    int64_t channels = x->dims[1].coefficient;
    return channels % groups == 0 && weight->dims[1].coefficient == channels / groups &&
           weight->dims[0].coefficient % groups == 0;
}

stepc_value *stepc_conv2d(stepc_graph *g, stepc_value *x, stepc_value *weight,
                          stepc_conv_options options)
{
    x = stepc_as_images(g, "conv2d", x);
    weight = stepc_as_float32(g, "conv2d", weight);
    if (!x || !weight)
        return NULL;
    options.groups = options.groups ? options.groups : 1;
    if (!weight_fits(&x->shape, &weight->shape, options.groups))
        return stepc_graph_fail(
            g, STEPC_ERR_SHAPE,
            "conv2d: the weight %s does not fit the input %s with groups=%" PRId64
            "; it must be [F, C / groups, KH, KW], and groups must divide F",
            stepc_describe_shape(&weight->shape).text, stepc_describe_shape(&x->shape).text,
            options.groups);
    stepc_attributes attr = {.window = window_of(weight, options)};
    if (!stepc_slide(g, "conv2d", x, &attr.window, options.extra_padding, false, &attr.shape))
        return NULL;
    attr.shape.dims[1] = weight->shape.dims[0];
    return stepc_apply(g, &stepc_op_conv, STEPC_OPERANDS(x, weight), &attr);
}

stepc_value *stepc_conv_transpose2d(stepc_graph *g, stepc_value *x, stepc_value *weight,
                                    stepc_conv_options options, int64_t extra_rows,
                                    int64_t extra_columns)
{
    x = stepc_as_images(g, "conv_transpose2d", x);
    weight = stepc_as_float32(g, "conv_transpose2d", weight);
    if (!x || !weight)
        return NULL;
    options.groups = options.groups ? options.groups : 1;
    if (options.extra_padding[0] || options.extra_padding[1])
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "conv_transpose2d takes no extra padding");
    stepc_shape y = x->shape;
    y.dims[1] = stepc_dim_product(weight->shape.dims[1], stepc_fixed(options.groups));
    if (!weight_fits(&y, &weight->shape, options.groups) ||
        !stepc_dim_equal(weight->shape.dims[0], x->shape.dims[1]))
        return stepc_graph_fail(
            g, STEPC_ERR_SHAPE,
            "conv_transpose2d: the weight %s does not fit the input %s with groups=%" PRId64
            "; it must be [C, F / groups, KH, KW], and groups must divide C",
            stepc_describe_shape(&weight->shape).text, stepc_describe_shape(&x->shape).text,
            options.groups);
    stepc_attributes attr = {.window = window_of(weight, options), .shape = y};
    if (!stepc_slide_back(g, "conv_transpose2d", &attr.window,
                          (int64_t[]){extra_rows, extra_columns}, &attr.shape))
        return NULL;
    return stepc_apply(g, &stepc_op_conv_input_grad, STEPC_OPERANDS(x, weight), &attr);
}
