/* Linear, convolution and normalization layers. Each public function opens the layer's scope around
 * a static one, which can then return early. */
#include <inttypes.h>
#include <math.h>

#include "stepc/nn.h"

static const stepc_init zeros = {STEPC_INIT_CONSTANT, 0};
static const stepc_init ones = {STEPC_INIT_CONSTANT, 1};

static void enter_layer(stepc_graph *g, const char *name)
{
    if (!name)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "a layer needs a name");
    stepc_push_scope(g, "%s", name ? name : "");
}

static stepc_value *leave_layer(stepc_graph *g, stepc_value *result)
{
    stepc_pop_scope(g);
    return result;
}

static double value_or(double value, double fallback)
{
    return value == 0 ? fallback : value;
}

/* The size of the axis that a layer's weights run along, or 0 after recording an error. */
static int64_t weighted_size(stepc_graph *g, const char *layer, stepc_value *x, int axis)
{
    stepc_shape shape = stepc_shape_of(x);
    if (axis < -shape.rank || axis >= shape.rank) {
        stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s: an input of %d axes has no axis %d", layer,
                         shape.rank, axis);
        return 0;
    }
    stepc_dim size = shape.dims[axis < 0 ? axis + shape.rank : axis];
    if (!stepc_dim_is_fixed(size)) {
        stepc_graph_fail(g, STEPC_ERR_SHAPE,
                         "%s: axis %d of the input depends on the batch, so it can have no weights",
                         layer, axis);
        return 0;
    }
    return size.coefficient;
}

/* Views a vector so that it broadcasts along one axis of x. */
static stepc_value *along(stepc_graph *g, stepc_value *vector, stepc_value *x, int axis)
{
    stepc_shape shape = stepc_shape_of(x);
    for (int i = 0; i < shape.rank; i++)
        if (i != axis && i != axis + shape.rank)
            shape.dims[i] = (stepc_dim){.coefficient = 1};
    return stepc_reshape(g, vector, shape);
}

static stepc_init init_or_default(const stepc_init *init, double fan_in)
{
    return init ? *init : (stepc_init){STEPC_INIT_UNIFORM, 1 / sqrt(fan_in)};
}

static stepc_value *declare_bias(stepc_graph *g, int64_t size, double fan_in,
                                 stepc_weight_options options)
{
    if (options.no_bias)
        return NULL;
    return stepc_parameter(g, "bias", STEPC_SHAPE(size),
                           init_or_default(options.bias_init, fan_in));
}

static stepc_value *add_bias(stepc_graph *g, stepc_value *y, int axis, stepc_value *bias)
{
    return bias ? stepc_add(g, y, along(g, bias, y, axis)) : y;
}

static stepc_value *linear(stepc_graph *g, stepc_value *x, int64_t features,
                           stepc_weight_options options)
{
    int64_t inputs = weighted_size(g, "linear", x, -1);
    if (!inputs)
        return NULL;
    stepc_value *weight = stepc_parameter(g, "weight", STEPC_SHAPE(features, inputs),
                                          init_or_default(options.weight_init, (double)inputs));
    bool is_vector = stepc_shape_of(x).rank == 1;
    stepc_value *rows = is_vector ? stepc_reshape(g, x, STEPC_SHAPE(1, inputs)) : x;
    stepc_value *y = stepc_matmul(g, rows, stepc_permute(g, weight, STEPC_AXES(1, 0)));
    if (is_vector)
        y = stepc_reshape(g, y, STEPC_SHAPE(features));
    return add_bias(g, y, -1, declare_bias(g, features, (double)inputs, options));
}

stepc_value *stepc_linear(stepc_graph *g, const char *name, stepc_value *x, int64_t features,
                          stepc_weight_options options)
{
    enter_layer(g, name);
    return leave_layer(g, linear(g, x, features, options));
}

/* Pads so that the output is the input's size over the stride, rounded up. */
static stepc_conv_options padded_same(stepc_graph *g, stepc_value *x,
                                      const stepc_convolution_options *options)
{
    stepc_conv_options conv = options->conv;
    for (int i = 0; i < 2; i++) {
        if (conv.padding[i] != 0 || conv.extra_padding[i] != 0)
            stepc_graph_fail(g, STEPC_ERR_INPUT,
                             "convolution: give same_padding or a padding, not both");
        int64_t size = weighted_size(g, "convolution", x, 2 + i), reach;
        int64_t stride = conv.stride[i] > 0 ? conv.stride[i] : 1;
        int64_t dilation = conv.dilation[i] > 0 ? conv.dilation[i] : 1;
        if (!size || __builtin_mul_overflow(options->kernel[i] - 1, dilation, &reach))
            continue; /* The convolution refuses it. */
        int64_t missing = reach - (size - 1) % stride;
        conv.padding[i] = missing > 0 ? missing / 2 : 0;
        conv.extra_padding[i] = missing > 0 ? missing % 2 : 0;
    }
    return conv;
}

/* Each filter with mean 0 and norm gamma * gain. */
static stepc_value *standardised(stepc_graph *g, stepc_value *weight, int64_t filters,
                                 double fan_in, const stepc_scaled_std_options *options)
{
    stepc_value *gain = stepc_parameter(g, "gain", STEPC_SHAPE(filters, 1, 1, 1),
                                        options->gain_init ? *options->gain_init : ones);
    stepc_value *scale = stepc_constant(g, value_or(options->gamma, 1) / sqrt(fan_in));
    stepc_value *spread = stepc_mul(g, gain, scale);
    double epsilon = value_or(options->epsilon, 1e-6);
    return stepc_mul(g, stepc_normalize(g, weight, STEPC_AXES(1, 2, 3), epsilon), spread);
}

/* `scaled` is NULL for plain weights. */
static stepc_value *convolution(stepc_graph *g, stepc_value *x, int64_t filters,
                                stepc_convolution_options options,
                                const stepc_scaled_std_options *scaled)
{
    int64_t channels = weighted_size(g, "convolution", x, 1);
    if (!channels)
        return NULL;
    int64_t groups = options.conv.groups ? options.conv.groups : 1;
    if (groups < 1 || channels % groups != 0)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "convolution: %" PRId64 " channels do not make %" PRId64 " groups",
                                channels, groups);
    int64_t depth = channels / groups, height = options.kernel[0], width = options.kernel[1];
    if (height < 1 || width < 1)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "convolution: the kernel is %" PRId64 "x%" PRId64
                                ", but must be at least 1x1",
                                height, width);

    double fan_in = (double)depth * (double)height * (double)width;
    stepc_value *weight = stepc_parameter(g, "weight", STEPC_SHAPE(filters, depth, height, width),
                                          init_or_default(options.weights.weight_init, fan_in));
    stepc_value *bias = declare_bias(g, filters, fan_in, options.weights);
    if (scaled)
        weight = standardised(g, weight, filters, fan_in, scaled);
    stepc_conv_options conv = options.same_padding ? padded_same(g, x, &options) : options.conv;
    return add_bias(g, stepc_conv2d(g, x, weight, conv), 1, bias);
}

stepc_value *stepc_convolution(stepc_graph *g, const char *name, stepc_value *x, int64_t filters,
                               stepc_convolution_options options)
{
    enter_layer(g, name);
    return leave_layer(g, convolution(g, x, filters, options, NULL));
}

stepc_value *stepc_scaled_std_convolution(stepc_graph *g, const char *name, stepc_value *x,
                                          int64_t filters, stepc_scaled_std_options options)
{
    enter_layer(g, name);
    if (!(isfinite(options.gamma) && options.epsilon >= 0))
        stepc_graph_fail(g, STEPC_ERR_INPUT,
                         "weight standardisation needs a finite gamma and a positive epsilon, not "
                         "%g and %g",
                         options.gamma, options.epsilon);
    return leave_layer(g, convolution(g, x, filters, options.convolution, &options));
}

static stepc_value *scale_and_shift(stepc_graph *g, stepc_value *x, int axis, stepc_value *scale,
                                    stepc_value *shift)
{
    return stepc_add(g, stepc_mul(g, x, along(g, scale, x, axis)), along(g, shift, x, axis));
}

typedef struct {
    stepc_value *mean, *variance, *batches;
} running_statistics;

static void move_toward(stepc_graph *g, stepc_value *running, stepc_value *target, double momentum)
{
    stepc_value *kept = stepc_mul(g, running, stepc_constant(g, 1 - momentum));
    stepc_assign(g, running, stepc_add(g, kept, stepc_mul(g, target, stepc_constant(g, momentum))));
}

/* Normalizes by the batch's statistics, and moves the running ones toward them. */
static stepc_value *normalize_batch(stepc_graph *g, stepc_value *x, running_statistics running,
                                    double momentum, double epsilon)
{
    stepc_shape shape = stepc_shape_of(x);
    stepc_axes axes = STEPC_AXES(0);
    stepc_dim count = shape.dims[0];
    for (int i = 2; i < shape.rank; i++) {
        axes.axes[axes.count++] = i;
        count = stepc_dim_product(count, shape.dims[i]);
    }
    if (count.coefficient == 1) {
        const char *reason = "batch norm needs more than one value in each channel to train";
        if (stepc_dim_is_fixed(count))
            return stepc_graph_fail(g, STEPC_ERR_SHAPE, "%s", reason);
        stepc_require_batch(g, 2, reason);
    }

    stepc_value *one = stepc_constant(g, 1);
    stepc_value *n = stepc_cast(g, stepc_size(g, count), STEPC_F64);
    stepc_value *unbias = stepc_div(g, n, stepc_sub(g, n, one));
    stepc_moments batch = stepc_mean_and_variance(g, x, axes, false);
    move_toward(g, running.mean, batch.mean, momentum);
    move_toward(g, running.variance, stepc_mul(g, batch.variance, unbias), momentum);
    stepc_assign(g, running.batches, stepc_add(g, running.batches, one));
    return stepc_normalize(g, x, axes, epsilon);
}

static stepc_value *batch_norm(stepc_graph *g, stepc_value *x, stepc_batch_norm_options options)
{
    double momentum = value_or(options.momentum, 0.1), epsilon = value_or(options.epsilon, 1e-5);
    if (!(momentum > 0 && momentum <= 1 && epsilon > 0))
        return stepc_graph_fail(g, STEPC_ERR_INPUT,
                                "batch norm needs a momentum from 0 to 1 and a positive epsilon, "
                                "not %g and %g",
                                momentum, epsilon);
    stepc_shape channels = STEPC_SHAPE(weighted_size(g, "batch norm", x, 1));
    stepc_value *weight =
        stepc_parameter(g, "weight", channels, options.weight_init ? *options.weight_init : ones);
    stepc_value *bias = stepc_parameter(g, "bias", channels, zeros);
    running_statistics running;
    running.mean = stepc_variable(g, "running_mean", STEPC_ROLE_BUFFER, STEPC_F32, channels, zeros);
    running.variance =
        stepc_variable(g, "running_var", STEPC_ROLE_BUFFER, STEPC_F32, channels, ones);
    running.batches =
        stepc_variable(g, "num_batches_tracked", STEPC_ROLE_BUFFER, STEPC_I64, STEPC_SCALAR, zeros);

    if (options.training)
        return scale_and_shift(g, normalize_batch(g, x, running, momentum, epsilon), 1, weight,
                               bias);
    stepc_value *centred = stepc_sub(g, x, along(g, running.mean, x, 1));
    stepc_value *spread = stepc_sqrt(g, stepc_add(g, running.variance, stepc_constant(g, epsilon)));
    return scale_and_shift(g, centred, 1, stepc_div(g, weight, spread), bias);
}

stepc_value *stepc_batch_norm(stepc_graph *g, const char *name, stepc_value *x,
                              stepc_batch_norm_options options)
{
    enter_layer(g, name);
    return leave_layer(g, batch_norm(g, x, options));
}

stepc_value *stepc_layer_norm(stepc_graph *g, const char *name, stepc_value *x, int axis,
                              double epsilon)
{
    enter_layer(g, name);
    stepc_shape features = STEPC_SHAPE(weighted_size(g, "layer norm", x, axis));
    stepc_value *weight = stepc_parameter(g, "weight", features, ones);
    stepc_value *bias = stepc_parameter(g, "bias", features, zeros);
    stepc_value *normalized = stepc_normalize(g, x, STEPC_AXES(axis), value_or(epsilon, 1e-5));
    return leave_layer(g, scale_and_shift(g, normalized, axis, weight, bias));
}
