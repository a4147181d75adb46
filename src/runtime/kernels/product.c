/* Restates each kind of problem as a stepc_product. */
#include "runtime/kernels/product.h"

enum {
    /* Longer runs gain little from merging, and cost more to stage at the edges. */
    MERGED_DEPTH = 64,
    MERGED_LENGTH = 256,
};

static stepc_matrix plain_matrix(int64_t rows, int64_t columns, int64_t row_stride,
                                 int64_t column_stride)
{
    return (stepc_matrix){.taps = {1, 1},
                          .depth = rows,
                          .columns = columns,
                          .depth_stride = row_stride,
                          .column_stride = column_stride};
}

static stepc_window_axis pointwise_axis(int64_t extent)
{
    return (stepc_window_axis){
        .input = extent, .output = extent, .taps = 1, .stride = 1, .dilation = 1};
}

static stepc_patches plain_patches(int64_t rows, int64_t columns, int64_t row_stride,
                                   int64_t column_stride)
{
    return (stepc_patches){.images = 1,
                           .depth = columns,
                           .height = pointwise_axis(1),
                           .width = pointwise_axis(rows),
                           .pixel_stride = row_stride,
                           .depth_stride = columns > 1 ? column_stride : 1};
}

/* Batch axes that share B and continue A's rows become rows, so that tiles can span them. */
static stepc_matmul_problem fold_batches(stepc_matmul_problem matmul)
{
    for (int axis = 1; axis >= 0; axis--) {
        if (matmul.batch[axis] == 1)
            continue;
        int64_t row_stride = matmul.m == 1 ? matmul.a.batch[axis] : matmul.a.row;
        if (matmul.b.batch[axis] != 0 || matmul.a.batch[axis] != matmul.m * row_stride)
            break;
        matmul.a.row = row_stride;
        matmul.m *= matmul.batch[axis];
        matmul.batch[axis] = 1;
    }
    return matmul;
}

static stepc_product describe_matmul(const stepc_matmul_problem *problem)
{
    stepc_matmul_problem matmul = fold_batches(*problem);
    int64_t m = matmul.m, n = matmul.n, k = matmul.k;
    bool is_transposed = matmul.a.row == 1 && matmul.a.column != 1 && k > 1;
    return (stepc_product){
        .a = is_transposed ? plain_patches(k, m, matmul.a.column, matmul.a.row)
                           : plain_patches(m, k, matmul.a.row, matmul.a.column),
        .b = plain_matrix(k, n, matmul.b.row, matmul.b.column),
        .output = plain_matrix(m, n, n, 1),
        .is_transposed = is_transposed,
        .spacing = {1, 1},
        .instances = {matmul.batch[0], matmul.batch[1]},
        .instance_strides = {{matmul.a.batch[0], matmul.b.batch[0], matmul.batch[1] * m * n},
                             {matmul.a.batch[1], matmul.b.batch[1], m * n}},
    };
}

static bool is_pointwise(const stepc_window_axis *axis)
{
    return axis->taps == 1 && axis->stride == 1 && axis->padding == 0 &&
           axis->input == axis->output;
}

static stepc_patches image_patches(const stepc_window_problem *conv, stepc_window_axis height,
                                   stepc_window_axis width, int64_t channels, bool is_spaced)
{
    int64_t depth = channels / conv->groups;
    if (!is_spaced && is_pointwise(&height) && is_pointwise(&width))
        return plain_patches(conv->batch * height.output * width.output, depth, channels, 1);
    return (stepc_patches){
        .images = conv->batch,
        .depth = depth,
        .height = height,
        .width = width,
        .pixel_stride = channels,
        .depth_stride = 1,
        .merges_taps = conv->groups == 1 && !is_spaced && width.taps > 1 && width.dilation == 1 &&
                       depth <= MERGED_DEPTH && width.taps * depth <= MERGED_LENGTH,
    };
}

/* One group's weights, with a row for each tap and channel, and a column for each filter. */
static stepc_matrix filter_bank(const stepc_window_problem *conv)
{
    const int64_t *strides = conv->weight_strides;
    return (stepc_matrix){.taps = {conv->height.taps, conv->width.taps},
                          .depth = conv->channels / conv->groups,
                          .columns = conv->filters / conv->groups,
                          .tap_strides = {strides[2], strides[3]},
                          .depth_stride = strides[1],
                          .column_stride = strides[0]};
}

static stepc_product describe_forward(const stepc_window_problem *conv)
{
    stepc_patches x = image_patches(conv, conv->height, conv->width, conv->channels, false);
    stepc_matrix weight = filter_bank(conv);
    return (stepc_product){
        .a = x,
        .b = weight,
        .output = plain_matrix(stepc_patches_pixels(&x), weight.columns, conv->filters, 1),
        .spacing = {1, 1},
        .instances = {1, conv->groups},
        .instance_strides[1] = {x.depth, weight.columns * weight.column_stride, weight.columns},
    };
}

/* The forward product with the roles of the weight and of y exchanged. */
static stepc_product describe_weight_gradient(const stepc_window_problem *conv)
{
    stepc_product forward = describe_forward(conv), product = forward;
    product.is_transposed = true;
    product.b = forward.output;
    product.output = forward.b;
    product.instance_strides[1].b = forward.instance_strides[1].output;
    product.instance_strides[1].output = forward.instance_strides[1].b;
    return product;
}

static stepc_window_axis reversed_axis(const stepc_window_axis *axis)
{
    return (stepc_window_axis){.input = axis->output,
                               .output = axis->input,
                               .taps = axis->taps,
                               .stride = 1,
                               .dilation = axis->dilation,
                               .padding = (axis->taps - 1) * axis->dilation - axis->padding};
}

/* A convolution of dy, spaced out by the stride, with the flipped and transposed weights. */
static stepc_product describe_input_gradient(const stepc_window_problem *conv)
{
    stepc_patches dy =
        image_patches(conv, reversed_axis(&conv->height), reversed_axis(&conv->width),
                      conv->filters, conv->height.stride > 1 || conv->width.stride > 1);
    stepc_matrix weight = filter_bank(conv), flipped = weight;
    flipped.flipped = true;
    flipped.depth = weight.columns;
    flipped.depth_stride = weight.column_stride;
    flipped.columns = weight.depth;
    flipped.column_stride = weight.depth_stride;
    return (stepc_product){
        .a = dy,
        .b = flipped,
        .output = plain_matrix(stepc_patches_pixels(&dy), weight.depth, conv->channels, 1),
        .spacing = {conv->height.stride, conv->width.stride},
        .instances = {1, conv->groups},
        .instance_strides[1] = {dy.depth, weight.columns * weight.column_stride, weight.depth},
    };
}

stepc_product stepc_describe_product(const stepc_problem *problem)
{
    stepc_product product;
    switch (problem->kind) {
    case STEPC_KERNEL_CONV:
        product = describe_forward(&problem->window);
        break;
    case STEPC_KERNEL_CONV_INPUT_GRAD:
        product = describe_input_gradient(&problem->window);
        break;
    case STEPC_KERNEL_CONV_WEIGHT_GRAD:
        product = describe_weight_gradient(&problem->window);
        break;
    default:
        product = describe_matmul(&problem->matmul);
        break;
    }
    product.a.storage = problem->storage[0];
    product.b.storage = problem->storage[1];
    product.has_epilogue = problem->has_epilogue;
    product.threads = problem->threads;
    product.discards_output = problem->discards_output;
    return product;
}

static bool is_empty(const stepc_product *product)
{
    return stepc_product_instances(product) == 0 || product->output.columns == 0 ||
           product->output.depth == 0;
}

stepc_kernel_needs stepc_product_needs(const stepc_problem *problem, const stepc_caches *caches)
{
    stepc_product product = stepc_describe_product(problem);
    if (is_empty(&product))
        return (stepc_kernel_needs){0};
    return product.is_transposed ? stepc_transposed_needs(&product, caches)
                                 : stepc_direct_needs(&product, caches);
}

void stepc_product_run(const stepc_problem *problem, const stepc_caches *caches,
                       const stepc_kernel_call *call)
{
    stepc_product product = stepc_describe_product(problem);
    if (is_empty(&product))
        return;
    if (product.is_transposed)
        stepc_transposed_run(&product, caches, call);
    else
        stepc_direct_run(&product, caches, call);
}
