/* Layers and losses, with PyTorch's meanings, variable names and initialisation.
 *
 * A layer declares its variables in the scope `name`, so a linear layer "fc" owns "fc.weight" and
 * "fc.bias", and two layers of one name share them. Input sizes are read from `x`. In option
 * structs zero is always the default. Errors travel as graph.h explains. */
#ifndef STEPC_NN_H
#define STEPC_NN_H

#include "stepc/ops.h"

STEPC_BEGIN_API

/* ---- Layers with weights ---- */

typedef struct {
    bool no_bias;
    /* NULL is PyTorch's default: uniform within 1 / sqrt(inputs of one output). */
    const stepc_init *weight_init, *bias_init;
} stepc_weight_options;

/* [..., I] -> [..., features], with "weight" [features, I] and "bias" [features]. */
stepc_value *stepc_linear(stepc_graph *g, const char *name, stepc_value *x, int64_t features,
                          stepc_weight_options options);

typedef struct {
    int64_t kernel[2]; /* Height and width. Required. */
    stepc_conv_options conv;
    stepc_weight_options weights;
    /* TensorFlow's SAME in place of conv's padding: H' is H / stride, rounded up, and an odd row or
     * column of zeros goes at the far end. */
    bool same_padding;
} stepc_convolution_options;

/* [B, C, H, W] -> [B, filters, H', W'], with "weight" [filters, C / groups, KH, KW] and "bias"
 * [filters]. */
stepc_value *stepc_convolution(stepc_graph *g, const char *name, stepc_value *x, int64_t filters,
                               stepc_convolution_options options);

typedef struct {
    stepc_convolution_options convolution;
    double gamma;                /* Makes up for what the activation loses. 0 means 1. */
    double epsilon;              /* 0 means 1e-6. */
    const stepc_init *gain_init; /* NULL means ones. */
} stepc_scaled_std_options;

/* A convolution with scaled weight standardisation, as timm's ScaledStdConv2d: each filter is used
 * with mean 0 and norm gamma * gain. Also owns "gain" [filters, 1, 1, 1]. */
stepc_value *stepc_scaled_std_convolution(stepc_graph *g, const char *name, stepc_value *x,
                                          int64_t filters, stepc_scaled_std_options options);

/* ---- Normalization ---- */

typedef struct {
    /* Use the batch's statistics and update the running ones, instead of using the running ones.
     * A layer that would see one value a channel then refuses a batch of 1. */
    bool training;
    double momentum;               /* The batch's share of the running statistics. 0 means 0.1. */
    double epsilon;                /* 0 means 1e-5. */
    const stepc_init *weight_init; /* NULL means ones. */
} stepc_batch_norm_options;

/* Normalizes each channel of [B, C, ...]. Owns "weight" and "bias" and the buffers "running_mean",
 * "running_var" and "num_batches_tracked". A name can be used for training once in a graph. */
stepc_value *stepc_batch_norm(stepc_graph *g, const char *name, stepc_value *x,
                              stepc_batch_norm_options options);

/* Normalizes along one axis: -1 as in nn.LayerNorm, or 1 for the channels of an image. Owns
 * "weight" and "bias". An `epsilon` of 0 means 1e-5. */
stepc_value *stepc_layer_norm(stepc_graph *g, const char *name, stepc_value *x, int axis,
                              double epsilon);

/* ---- Random masks, new at each step. Pass a rate of 0 when not training. ---- */

/* Zeroes each element with probability `rate` and divides the others by 1 - rate. */
stepc_value *stepc_dropout(stepc_graph *g, stepc_value *x, double rate);

/* The same for whole samples (axis 0): stochastic depth. */
stepc_value *stepc_drop_path(stepc_graph *g, stepc_value *x, double rate);

/* ---- Losses: float32 scalars ---- */

/* The mean over N samples of logits [N, C] against int64 labels [N]. `smoothing` spreads that
 * share of the target evenly over all classes. A label outside 0 to C - 1 fails the step. */
stepc_value *stepc_cross_entropy(stepc_graph *g, stepc_value *logits, stepc_value *labels,
                                 double smoothing);

/* The mean over all elements. The shapes must be equal: broadcasting here is usually a bug. */
stepc_value *stepc_mean_squared_error(stepc_graph *g, stepc_value *prediction, stepc_value *target);

/* ---- SimCLR ----
 * Join two views of B images along the batch, so that rows i and B + i are a pair. Then take them
 * through a backbone, the projection head and the loss. */

typedef struct {
    int64_t hidden;  /* 0 means as many as there are features. */
    int64_t outputs; /* 0 means 128. */
    bool batch_norm; /* Puts "bn1" in place of the first bias. */
    bool training;   /* For that batch norm. */
} stepc_projection_options;

/* [N, features] -> [N, outputs], by the linear layers "fc1" and "fc2" with a ReLU between. */
stepc_value *stepc_projection_head(stepc_graph *g, const char *name, stepc_value *features,
                                   stepc_projection_options options);

typedef struct {
    stepc_value *loss;     /* The mean over the 2B anchors. */
    stepc_value *accuracy; /* The share of anchors nearer to their pair than to any other row. */
} stepc_contrast;

/* NT-Xent of projections [2B, D]: each row picks its pair among the others, by cosine similarity
 * over `temperature`. Both results are float32 scalars. */
stepc_contrast stepc_nt_xent(stepc_graph *g, stepc_value *projections, double temperature);

STEPC_END_API

#endif
