/* The operations of a graph. Meanings and edge cases are PyTorch's. graph.h explains how errors
 * travel, which lets calls nest freely. */
#ifndef STEPC_OPS_H
#define STEPC_OPS_H

#include "stepc/graph.h"

STEPC_BEGIN_API

/* ---- Sources ---- */

/* A scalar that takes the element type of what it is combined with, and is float32 alone. */
stepc_value *stepc_constant(stepc_graph *g, double value);

/* A size as an int64 scalar, so that arithmetic can use the batch size. */
stepc_value *stepc_size(stepc_graph *g, stepc_dim size);

/* The int64 vector 0, 1, ..., size - 1. */
stepc_value *stepc_iota(stepc_graph *g, stepc_dim size);

/* Float32 draws from [0, 1), new at each step. A draw depends only on the state's seed, the count
 * of earlier steps that drew, the order of this call in the graph, and its position. */
stepc_value *stepc_uniform(stepc_graph *g, stepc_shape shape);

/* The same from the standard normal distribution. */
stepc_value *stepc_normal(stepc_graph *g, stepc_shape shape);

/* ---- Elementwise ----
 * Operands broadcast as in NumPy, except that the batch never stretches, even when it is 1. Mixed
 * types promote as in PyTorch: floats over integers over booleans, and a scalar yields to a tensor
 * of its own kind. Functions that need a float take integers as float32. */

stepc_value *stepc_add(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_sub(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_mul(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_div(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_pow(stepc_graph *g, stepc_value *base, stepc_value *exponent);
/* NaN wins, and ties share the gradient. */
stepc_value *stepc_maximum(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_minimum(stepc_graph *g, stepc_value *a, stepc_value *b);

stepc_value *stepc_neg(stepc_graph *g, stepc_value *x);
stepc_value *stepc_abs(stepc_graph *g, stepc_value *x);
stepc_value *stepc_sqrt(stepc_graph *g, stepc_value *x);
stepc_value *stepc_exp(stepc_graph *g, stepc_value *x);
stepc_value *stepc_log(stepc_graph *g, stepc_value *x);
stepc_value *stepc_log1p(stepc_graph *g, stepc_value *x);
stepc_value *stepc_sin(stepc_graph *g, stepc_value *x);
stepc_value *stepc_cos(stepc_graph *g, stepc_value *x);
stepc_value *stepc_tanh(stepc_graph *g, stepc_value *x);
stepc_value *stepc_erf(stepc_graph *g, stepc_value *x);
stepc_value *stepc_floor(stepc_graph *g, stepc_value *x); /* Its gradient is 0. */

stepc_value *stepc_relu(stepc_graph *g, stepc_value *x);
stepc_value *stepc_gelu(stepc_graph *g, stepc_value *x); /* The exact form, with erf. */
stepc_value *stepc_sigmoid(stepc_graph *g, stepc_value *x);
stepc_value *stepc_softplus(stepc_graph *g, stepc_value *x);

/* Comparisons give booleans. Swap the operands for "greater". */
stepc_value *stepc_less(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_less_equal(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_equal(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_logical_and(stepc_graph *g, stepc_value *a, stepc_value *b);
stepc_value *stepc_logical_not(stepc_graph *g, stepc_value *x);
stepc_value *stepc_where(stepc_graph *g, stepc_value *condition, stepc_value *if_true,
                         stepc_value *if_false);

stepc_value *stepc_cast(stepc_graph *g, stepc_value *x, stepc_dtype dtype);

/* The same value, through which no gradient flows. */
stepc_value *stepc_detach(stepc_graph *g, stepc_value *x);

/* ---- Views: these usually move no data ---- */

stepc_value *stepc_reshape(stepc_graph *g, stepc_value *x, stepc_shape shape);
/* Axis i of the result is axis order.axes[i] of x. */
stepc_value *stepc_permute(stepc_graph *g, stepc_value *x, stepc_axes order);
stepc_value *stepc_broadcast(stepc_graph *g, stepc_value *x, stepc_shape shape);

/* `length` elements along `axis`, from `start` and `step` apart. Where the axis depends on the
 * batch, start and length must be whole batches, such as the second half of [2*B], and step 1. */
stepc_value *stepc_slice(stepc_graph *g, stepc_value *x, int axis, stepc_dim start,
                         stepc_dim length, int64_t step);

/* ---- Joining and indexing ---- */

/* The other axes must agree. Sizes that depend on the batch join only with their like. */
stepc_value *stepc_concat(stepc_graph *g, stepc_value *const *values, size_t count, int axis);

/* Puts `before` and `after` copies of `value` around x along `axis`, whose size is fixed. */
stepc_value *stepc_pad(stepc_graph *g, stepc_value *x, int axis, int64_t before, int64_t after,
                       double value);

/* Picks along `axis`, like torch.take_along_dim. The int64 `indices` have x's rank and stretch over
 * its other axes, so [N, 1] picks rows of a matrix. An index out of range fails the step. */
stepc_value *stepc_gather(stepc_graph *g, stepc_value *x, int axis, stepc_value *indices);

/* The reverse, for float32: adds each element of x, at its index, to zeros that are `length` long
 * on `axis`. */
stepc_value *stepc_scatter_add(stepc_graph *g, stepc_value *x, int axis, stepc_value *indices,
                               stepc_dim length);

/* ---- Reductions of float32 ----
 * `keep` leaves reduced axes in place with size 1. An empty list of axes reduces nothing. */

/* Every axis of x, to reduce it to a scalar. */
stepc_axes stepc_all_axes(const stepc_value *x);

stepc_value *stepc_sum(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep);
stepc_value *stepc_mean(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep);
/* Ties share the gradient, as in torch.amax. */
stepc_value *stepc_max(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep);

typedef struct {
    stepc_value *mean, *variance; /* The variance divides by the count, with no correction. */
} stepc_moments;

/* Accurate when the mean dwarfs the spread. Shares its work with stepc_normalize of the same x. */
stepc_moments stepc_mean_and_variance(stepc_graph *g, stepc_value *x, stepc_axes axes, bool keep);

/* (x - mean) / sqrt(variance + epsilon) over `axes`: the core of batch and layer norm. */
stepc_value *stepc_normalize(stepc_graph *g, stepc_value *x, stepc_axes axes, double epsilon);

stepc_value *stepc_softmax(stepc_graph *g, stepc_value *x, int axis);
stepc_value *stepc_log_softmax(stepc_graph *g, stepc_value *x, int axis);

/* ---- Contractions and windows of float32 ---- */

/* [..., M, K] x [..., K, N] -> [..., M, N]. Leading axes broadcast. */
stepc_value *stepc_matmul(stepc_graph *g, stepc_value *a, stepc_value *b);

/* Pairs are (height, width). A stride, dilation or group count of 0 means 1. */
typedef struct {
    int64_t stride[2];
    int64_t padding[2]; /* Zeros on both sides. */
    int64_t dilation[2];
    int64_t groups;
    int64_t extra_padding[2]; /* More zeros, below and to the right. Not when transposed. */
} stepc_conv_options;

/* [B, C, H, W] with weights [F, C / groups, KH, KW] -> [B, F, H', W']. */
stepc_value *stepc_conv2d(stepc_graph *g, stepc_value *x, stepc_value *weight,
                          stepc_conv_options options);

/* [B, C, H, W] with weights [C, F / groups, KH, KW] -> [B, F, H', W']. The extra rows and columns
 * are PyTorch's output_padding. */
stepc_value *stepc_conv_transpose2d(stepc_graph *g, stepc_value *x, stepc_value *weight,
                                    stepc_conv_options options, int64_t extra_rows,
                                    int64_t extra_columns);

typedef struct {
    int64_t window[2];
    int64_t stride[2];  /* 0 means the window's size. */
    int64_t padding[2]; /* At most half the window. */
    bool ceil_mode;
    bool exclude_padding; /* For averages: PyTorch's count_include_pad=False. */
    int64_t dilation[2];  /* For maxima. 0 means 1. */
} stepc_pooling_options;

/* [B, C, H, W] -> [B, C, H', W']. The first maximum in reading order takes the gradient. */
stepc_value *stepc_max_pool2d(stepc_graph *g, stepc_value *x, stepc_pooling_options options);
stepc_value *stepc_avg_pool2d(stepc_graph *g, stepc_value *x, stepc_pooling_options options);

STEPC_END_API

#endif
