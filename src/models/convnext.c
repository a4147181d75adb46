/* ConvNeXt (Liu et al., 2022) as timm builds it. */
#include "models/families.h"

enum {
    MLP_RATIO = 4
};

static const double norm_epsilon = 1e-6;
static const stepc_init first_layer_scale = {STEPC_INIT_CONSTANT, 1e-6};
static const stepc_init first_weight = {STEPC_INIT_TRUNCATED_NORMAL, 0.02};
static const stepc_init first_bias = {STEPC_INIT_CONSTANT, 0};
#define WEIGHTS ((stepc_weight_options){.weight_init = &first_weight, .bias_init = &first_bias})

/* A convolution over tiles of `size` pixels a side that do not overlap. */
static stepc_value *patches(stepc_graph *g, const char *name, stepc_value *x, int64_t filters,
                            int64_t size)
{
    stepc_convolution_options options = {
        .kernel = {size, size}, .conv = {.stride = {size, size}}, .weights = WEIGHTS};
    return stepc_convolution(g, name, x, filters, options);
}

static stepc_value *convolution_mlp(stepc_graph *g, stepc_value *x, int64_t width)
{
    x = stepc_layer_norm(g, "norm", x, 1, norm_epsilon);
    x = stepc_gelu(g, patches(g, "mlp.fc1", x, MLP_RATIO * width, 1));
    return patches(g, "mlp.fc2", x, width, 1);
}

static stepc_value *linear_mlp(stepc_graph *g, stepc_value *x, int64_t width)
{
    x = stepc_permute(g, x, STEPC_AXES(0, 2, 3, 1));
    x = stepc_layer_norm(g, "norm", x, -1, norm_epsilon);
    x = stepc_gelu(g, stepc_linear(g, "mlp.fc1", x, MLP_RATIO * width, WEIGHTS));
    x = stepc_linear(g, "mlp.fc2", x, width, WEIGHTS);
    return stepc_permute(g, x, STEPC_AXES(0, 3, 1, 2));
}

static stepc_value *residual_block(stepc_graph *g, stepc_value *x,
                                   const stepc_architecture *architecture,
                                   const stepc_model_options *options, int stage, int block)
{
    int64_t width = architecture->width << stage;
    stepc_push_scope(g, "stages.%d.blocks.%d", stage, block);
    /* Declared first, because PyTorch lists a module's own parameters before its children's. */
    stepc_value *gamma = options->no_layer_scale
                             ? NULL
                             : stepc_parameter(g, "gamma", STEPC_SHAPE(width), first_layer_scale);
    stepc_convolution_options depthwise = {
        .kernel = {7, 7}, .conv = {.padding = {3, 3}, .groups = width}, .weights = WEIGHTS};
    stepc_value *branch = stepc_convolution(g, "conv_dw", x, width, depthwise);
    branch =
        architecture->conv_mlp ? convolution_mlp(g, branch, width) : linear_mlp(g, branch, width);
    if (gamma)
        branch = stepc_mul(g, branch, stepc_reshape(g, gamma, STEPC_SHAPE(1, width, 1, 1)));
    branch = stepc_drop_path(g, branch, stepc_block_drop_rate(architecture, options, stage, block));
    x = stepc_add(g, branch, x);
    stepc_pop_scope(g);
    return x;
}

static stepc_value *downsample(stepc_graph *g, stepc_value *x, int stage, int64_t width)
{
    stepc_push_scope(g, "stages.%d.downsample", stage);
    x = patches(g, "1", stepc_layer_norm(g, "0", x, 1, norm_epsilon), width, 2);
    stepc_pop_scope(g);
    return x;
}

stepc_value *stepc_convnext(stepc_graph *g, stepc_value *images,
                            const stepc_architecture *architecture,
                            const stepc_model_options *options)
{
    stepc_value *x = patches(g, "stem.0", images, architecture->width, 4);
    x = stepc_layer_norm(g, "stem.1", x, 1, norm_epsilon);
    for (int stage = 0; stage < STEPC_MAX_STAGES; stage++) {
        if (stage > 0)
            x = downsample(g, x, stage, architecture->width << stage);
        for (int block = 0; block < architecture->depths[stage]; block++)
            x = residual_block(g, x, architecture, options, stage, block);
    }
    x = stepc_mean(g, x, STEPC_AXES(2, 3), false);
    x = stepc_dropout(g, stepc_layer_norm(g, "head.norm", x, -1, norm_epsilon), options->drop);
    return options->classes == 0 ? x : stepc_linear(g, "head.fc", x, options->classes, WEIGHTS);
}
