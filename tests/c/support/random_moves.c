/* A graph grows by moves, each of which applies something to an earlier value.
 *
 * Moves keep values near 1 and well conditioned, so that float32 stays close to float64. A kink
 * gets fresh noise added first, because a value that is zero but for rounding would land on either
 * side of it. */

#include <inttypes.h>
#include <math.h>

#include "base/common.h"
#include "stepc/ops.h"
#include "support/random_builder.h"

enum {
    MAX_RANK = 5,
    MAX_ELEMENTS = 60000, /* At the largest batch. */
    MAX_CHANNELS = 40
};

typedef stepc_value *unary_op(stepc_graph *, stepc_value *);
typedef stepc_value *binary_op(stepc_graph *, stepc_value *, stepc_value *);

static stepc_value *with_noise(builder *b, stepc_value *x)
{
    return stepc_add(b->g, x, new_input(b, stepc_shape_of(x)));
}

static stepc_value *one_plus_square(stepc_graph *g, stepc_value *x)
{
    return stepc_add(g, stepc_constant(g, 1), stepc_mul(g, x, x));
}

static stepc_axes draw_axes(builder *b, int rank)
{
    stepc_axes axes = {0};
    int certain = below(b, rank);
    NOTE(b, " axes");
    for (int axis = 0; axis < rank; axis++)
        if (axis == certain || one_in(b, 3)) {
            axes.axes[axes.count++] = axis;
            NOTE(b, " %d", axis);
        }
    return axes;
}

static stepc_value *swap_last_axes(stepc_graph *g, stepc_value *x)
{
    stepc_axes order = stepc_all_axes(x);
    order.axes[order.count - 2] = order.count - 1;
    order.axes[order.count - 1] = order.count - 2;
    return stepc_permute(g, x, order);
}

static bool stretches_to(stepc_shape from, stepc_shape to)
{
    for (int i = 1; i <= from.rank && from.rank <= to.rank; i++) {
        stepc_dim a = from.dims[from.rank - i], b = to.dims[to.rank - i];
        bool same = a.coefficient == b.coefficient &&
                    a.powers[STEPC_SYMBOL_BATCH] == b.powers[STEPC_SYMBOL_BATCH];
        if (!same && !(stepc_dim_is_fixed(a) && a.coefficient == 1))
            return false;
    }
    return from.rank <= to.rank;
}

stepc_value *draw_partner(builder *b, stepc_shape shape)
{
    for (int attempt = 0; attempt < 4; attempt++) {
        int index = below(b, b->value_count);
        if (stretches_to(stepc_shape_of(b->values[index]), shape)) {
            NOTE(b, " v%d", index);
            return b->values[index];
        }
    }
    for (int axis = 0; axis < shape.rank; axis++)
        if (one_in(b, 2) || !stepc_dim_is_fixed(shape.dims[axis]))
            shape.dims[axis] = fixed(1);
    if (!one_in(b, 4))
        return new_leaf(b, shape, 1);
    int axis = below(b, shape.rank);
    int64_t length = shape.dims[axis].coefficient;
    shape.dims[axis].coefficient += 1 + below(b, length);
    return draw_slice(b, new_leaf(b, shape, 1), axis, length);
}

static stepc_value *move_unary(builder *b, stepc_value *x, stepc_shape shape)
{
    (void)shape;
    static unary_op *const anywhere[] = {stepc_neg, stepc_sin,  stepc_cos,     stepc_tanh,
                                         stepc_erf, stepc_gelu, stepc_sigmoid, stepc_softplus};
    static unary_op *const above_zero[] = {stepc_sqrt, stepc_log, stepc_log1p};
    if (one_in(b, 8))
        return stepc_exp(b->g, stepc_tanh(b->g, x));
    if (one_in(b, 4))
        return PICK(b, above_zero)(b->g, one_plus_square(b->g, x));
    return PICK(b, anywhere)(b->g, x);
}

static stepc_value *move_binary(builder *b, stepc_value *x, stepc_shape shape)
{
    static binary_op *const ops[] = {stepc_add, stepc_sub, stepc_mul};
    stepc_value *y = draw_partner(b, shape);
    if (one_in(b, 6))
        return stepc_div(b->g, x, one_plus_square(b->g, y));
    binary_op *op = PICK(b, ops);
    return one_in(b, 2) ? op(b->g, x, y) : op(b->g, y, x);
}

static stepc_value *move_kink(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_graph *g = b->g;
    stepc_value *noisy = with_noise(b, x);
    switch (below(b, 6)) {
    case 0:
        return stepc_abs(g, noisy);
    case 1:
        return stepc_maximum(g, noisy, draw_partner(b, shape));
    case 2:
        return stepc_where(g, stepc_less(g, noisy, stepc_constant(g, 0)), stepc_detach(g, x), x);
    case 3:
        return stepc_mul(g, x, stepc_less(g, stepc_uniform(g, shape), stepc_constant(g, 0.75)));
    default:
        return stepc_relu(g, noisy);
    }
}

static stepc_value *move_permute(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_axes order = stepc_all_axes(x);
    for (int i = 0; i < shape.rank; i++) {
        int j = i + below(b, shape.rank - i), axis = order.axes[j];
        order.axes[j] = order.axes[i];
        order.axes[i] = axis;
        NOTE(b, " %d", axis);
    }
    return stepc_permute(b->g, x, order);
}

static stepc_shape insert_axis(stepc_shape shape, int axis, stepc_dim size)
{
    for (int i = shape.rank++; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = size;
    return shape;
}

/* Merges two neighbouring axes, splits one, or both. */
static stepc_value *move_reshape(builder *b, stepc_value *x, stepc_shape shape)
{
    int axis = below(b, shape.rank);
    bool merges = axis + 1 < shape.rank && !one_in(b, 3);
    if (merges) {
        shape.dims[axis + 1] = stepc_dim_product(shape.dims[axis], shape.dims[axis + 1]);
        shape.rank--;
        for (int i = axis; i < shape.rank; i++)
            shape.dims[i] = shape.dims[i + 1];
    }
    if (!merges || one_in(b, 3)) {
        int64_t factor = 1 + below(b, shape.dims[axis].coefficient);
        while (shape.dims[axis].coefficient % factor)
            factor--;
        shape.dims[axis].coefficient /= factor;
        shape = insert_axis(shape, axis + below(b, 2), fixed(factor));
    }
    return stepc_reshape(b->g, x, shape);
}

static stepc_value *move_broadcast(builder *b, stepc_value *x, stepc_shape shape)
{
    if (is_fixed(shape))
        return stepc_broadcast(b->g, x, insert_axis(shape, 0, STEPC_SHAPE(STEPC_BATCH).dims[0]));
    int axis = below(b, shape.rank + 1);
    x = stepc_reshape(b->g, x, insert_axis(shape, axis, fixed(1)));
    return stepc_broadcast(b->g, x, insert_axis(shape, axis, fixed(2 + below(b, 4))));
}

static stepc_value *move_reduce(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_graph *g = b->g;
    stepc_axes axes = draw_axes(b, shape.rank);
    bool keep = one_in(b, 2);
    stepc_value *reduced;
    if (one_in(b, 3))
        reduced = stepc_mean_and_variance(g, x, axes, keep).variance;
    else if (one_in(b, 2))
        reduced = stepc_mean(g, x, axes, keep);
    else
        reduced = stepc_mul(g, stepc_sum(g, x, axes, keep), stepc_constant(g, 0x1p-6));
    return keep && one_in(b, 2) ? stepc_mul(g, x, stepc_tanh(g, reduced)) : reduced;
}

static stepc_value *move_max(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_axes axes = draw_axes(b, shape.rank);
    return stepc_max(b->g, with_noise(b, x), axes, one_in(b, 2));
}

static stepc_value *move_normalize(builder *b, stepc_value *x, stepc_shape shape)
{
    return stepc_normalize(b->g, x, draw_axes(b, shape.rank), 0.25);
}

static stepc_value *move_softmax(builder *b, stepc_value *x, stepc_shape shape)
{
    int axis = below(b, shape.rank);
    NOTE(b, " axis %d", axis);
    return one_in(b, 2) ? stepc_softmax(b->g, x, axis) : stepc_log_softmax(b->g, x, axis);
}

static stepc_value *move_matmul(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_graph *g = b->g;
    stepc_dim inner = shape.dims[shape.rank - 1];
    if (shape.rank < 2 || inner.coefficient > 1000)
        return NULL;
    double scale = 1 / sqrt((double)inner.coefficient);
    if (shape.dims[shape.rank - 2].coefficient <= 8 && one_in(b, 4)) {
        stepc_value *small = stepc_mul(g, stepc_tanh(g, x), stepc_constant(g, scale * scale));
        return stepc_matmul(g, x, swap_last_axes(g, small));
    }
    stepc_dim outer = fixed(draw_size(b));
    if (one_in(b, 2))
        return stepc_matmul(g, x, new_leaf(b, (stepc_shape){2, {inner, outer}}, scale));
    stepc_value *weight = new_leaf(b, (stepc_shape){2, {outer, inner}}, scale);
    return one_in(b, 2) ? stepc_matmul(g, x, swap_last_axes(g, weight))
                        : stepc_matmul(g, weight, swap_last_axes(g, x));
}

static bool is_image(stepc_shape shape)
{
    return shape.rank == 4 && shape.dims[1].coefficient <= MAX_CHANNELS &&
           is_fixed((stepc_shape){3, {shape.dims[1], shape.dims[2], shape.dims[3]}});
}

static stepc_value *move_conv(builder *b, stepc_value *x, stepc_shape shape)
{
    if (!is_image(shape))
        return NULL;
    int64_t channels = shape.dims[1].coefficient, taps[2];
    stepc_conv_options options = {.groups = one_in(b, 2) ? 1 : 1 + below(b, 2 * channels)};
    while (channels % options.groups)
        options.groups--;
    bool keeps_shape = one_in(b, 2); /* So that a residual connection can follow. */
    for (int i = 0; i < 2; i++) {
        taps[i] = keeps_shape ? 1 + 2 * below(b, 2) : 1 + below(b, 3);
        options.stride[i] = keeps_shape ? 1 : 1 + below(b, 2);
        options.dilation[i] = 1 + one_in(b, 4);
        options.padding[i] = taps[i] / 2 * options.dilation[i];
        NOTE(b, " stride %" PRId64 " dilation %" PRId64, options.stride[i], options.dilation[i]);
    }
    int64_t filters = options.groups == 1 ? draw_size(b) : options.groups * (1 + below(b, 2));
    int64_t depth = channels / options.groups;
    stepc_shape weight = STEPC_SHAPE(keeps_shape ? channels : filters, depth, taps[0], taps[1]);
    double scale = sqrt(3 / (double)(depth * taps[0] * taps[1]));
    return stepc_conv2d(b->g, x, new_leaf(b, weight, scale), options);
}

static stepc_value *move_conv_transpose(builder *b, stepc_value *x, stepc_shape shape)
{
    if (!is_image(shape))
        return NULL;
    int64_t channels = shape.dims[1].coefficient, taps[2], extra[2];
    stepc_conv_options options = {.groups = one_in(b, 2) ? 1 : channels};
    for (int i = 0; i < 2; i++) {
        taps[i] = 1 + below(b, 3);
        options.stride[i] = 1 + below(b, 2);
        options.dilation[i] = 1 + one_in(b, 4);
        options.padding[i] = below(b, (taps[i] + 1) / 2);
        extra[i] = below(b, 3);
        NOTE(b, " stride %" PRId64 " dilation %" PRId64, options.stride[i], options.dilation[i]);
    }
    int64_t filters = options.groups == 1 ? draw_size(b) : 1 + below(b, 2);
    int64_t depth = channels / options.groups;
    double scale = sqrt(3 / (double)(depth * taps[0] * taps[1]));
    stepc_value *weight = new_leaf(b, STEPC_SHAPE(channels, filters, taps[0], taps[1]), scale);
    return stepc_conv_transpose2d(b->g, x, weight, options, extra[0], extra[1]);
}

static stepc_pooling_options draw_pooling(builder *b)
{
    stepc_pooling_options options = {.ceil_mode = one_in(b, 2)};
    options.exclude_padding = one_in(b, 2);
    for (int i = 0; i < 2; i++) {
        options.window[i] = 1 + below(b, 3);
        options.stride[i] = 1 + below(b, 2);
        options.padding[i] = options.window[i] / 2;
        NOTE(b, " window %" PRId64 " stride %" PRId64, options.window[i], options.stride[i]);
    }
    return options;
}

static stepc_value *move_avg_pool(builder *b, stepc_value *x, stepc_shape shape)
{
    return is_image(shape) ? stepc_avg_pool2d(b->g, x, draw_pooling(b)) : NULL;
}

static stepc_value *move_max_pool(builder *b, stepc_value *x, stepc_shape shape)
{
    if (!is_image(shape))
        return NULL;
    stepc_pooling_options options = draw_pooling(b);
    for (int i = 0; i < 2; i++)
        options.dilation[i] = shape.dims[2 + i].coefficient >= 4 ? 1 + below(b, 2) : 1;
    return stepc_max_pool2d(b->g, with_noise(b, x), options);
}

/* Two buffers whose new values read each other's old ones, one of them out of place. */
static stepc_value *move_assign(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_graph *g = b->g;
    stepc_dim size = shape.dims[shape.rank - 1];
    if (!stepc_dim_is_fixed(size) || size.coefficient > MAX_CHANNELS)
        return NULL;
    stepc_shape square = {2, {size, size}};
    stepc_value *first = new_variable(b, STEPC_ROLE_BUFFER, square, 1);
    stepc_value *second = new_variable(b, STEPC_ROLE_BUFFER, square, 1);
    stepc_axes leading = stepc_all_axes(x);
    leading.count--;
    stepc_value *mixed = stepc_add(g, one_in(b, 2) ? first : swap_last_axes(g, second),
                                   stepc_mean(g, x, leading, false));
    stepc_assign(g, first, one_in(b, 2) ? second : swap_last_axes(g, first));
    stepc_assign(g, second, mixed);
    return stepc_add(g, x, stepc_mean(g, first, STEPC_AXES(0), false));
}

static const struct {
    const char *name;
    random_move *apply;
    int tenths; /* The chance that it is kept once drawn. */
    bool smooth;
} moves[] = {
    {"unary", move_unary, 6, true},
    {"binary", move_binary, 10, true},
    {"kink", move_kink, 4, false},
    {"permute", move_permute, 4, true},
    {"reshape", move_reshape, 4, true},
    {"broadcast", move_broadcast, 1, true},
    {"reduce", move_reduce, 3, true},
    {"max", move_max, 1, false},
    {"normalize", move_normalize, 4, true},
    {"softmax", move_softmax, 2, true},
    {"matmul", move_matmul, 4, true},
    {"conv", move_conv, 10, true},
    {"avg_pool", move_avg_pool, 2, true},
    {"max_pool", move_max_pool, 2, false},
    {"assign", move_assign, 2, true},
    {"conv_transpose", move_conv_transpose, 2, true},
    {"slice", move_slice, 4, true},
    {"roll", move_roll, 2, true},
    {"concat", move_concat, 5, true},
    {"pad", move_pad, 1, true},
    {"rolled_mask", move_rolled_mask, 1, true},
    {"gather", move_gather, 2, true},
    {"scatter_add", move_scatter_add, 1, true},
    {"queue", move_queue, 1, true},
};

void try_move(builder *b, bool smooth)
{
    int index = one_in(b, 3) ? below(b, b->value_count) : b->value_count - 1;
    int move = below(b, STEPC_COUNT(moves));
    stepc_shape shape = stepc_shape_of(b->values[index]);
    if (below(b, 10) >= moves[move].tenths || (smooth && !moves[move].smooth) || shape.rank == 0 ||
        shape.rank > MAX_RANK || stepc_shape_count(shape, RANDOM_GRAPH_MAX_BATCH) > MAX_ELEMENTS)
        return;
    stepc_value *result = moves[move].apply(b, b->values[index], shape);
    if (!result)
        return;
    NOTE(b, ": %s of v%d", moves[move].name, index);
    b->has_consumer[index] = true;
    add_value(b, result);
}
