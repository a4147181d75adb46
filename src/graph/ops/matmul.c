/* The matrix product. A node's operands have one rank, from 2 to 4, and equal leading sizes. */
#include "graph/ops/rules.h"

static void infer_matmul(stepc_graph *g, stepc_node *node)
{
    stepc_infer_like_last_operand(g, node);
    int row_axis = node->out->shape.rank - 2;
    node->out->shape.dims[row_axis] = node->in[0]->shape.dims[row_axis];
}

static stepc_value *transpose(stepc_graph *g, stepc_value *x)
{
    if (!x)
        return NULL;
    stepc_axes order = stepc_all_axes(x);
    order.axes[order.count - 2] = order.count - 1;
    order.axes[order.count - 1] = order.count - 2;
    return stepc_permute(g, x, order);
}

STEPC_GRADIENT_RULE(matmul_gradient)
{
    /* The weight's first: dy is then read for the last time by the product that continues the
     * backward pass, next to the work that follows it. */
    dx[1] = stepc_matmul(g, transpose(g, node->in[0]), *dy);
    dx[0] = stepc_matmul(g, *dy, transpose(g, node->in[1]));
}

static void evaluate_matmul(const stepc_evaluation *e)
{
    int rank = e->out->rank;
    int64_t m = e->out->sizes[rank - 2];
    int64_t n = e->out->sizes[rank - 1];
    int64_t depth = e->in[0].sizes[rank - 1];
    for (int64_t row = 0; row < e->out->count / n; row++) {
        const double *a = e->in[0].data + row * depth;
        const double *b = e->in[1].data + row / m * depth * n;
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < n; column++)
                e->out->data[row * n + column] += a[k] * b[k * n + column];
    }
}

static void describe_operand(stepc_open_problem *problem, stepc_matrix_strides *fields,
                             const stepc_strides *strides, int rank, bool transposed)
{
    for (int i = 0; i < rank - 2; i++)
        stepc_open_field(problem, &fields->batch[4 - rank + i], strides->of[i]);
    stepc_open_field(problem, &fields->row, strides->of[rank - 2 + transposed]);
    stepc_open_field(problem, &fields->column, strides->of[rank - 1 - transposed]);
}

/* A column-major result is computed as the transposes' product in reverse order. */
static void describe_matmul(const stepc_node *node, const stepc_strides *in,
                            const stepc_strides *out, stepc_open_problem *problem)
{
    const stepc_shape *shape = &node->out->shape;
    int rank = shape->rank;
    bool swapped = !stepc_dim_is(out->of[rank - 1], 1);
    stepc_matmul_problem *matmul = &problem->fixed.matmul;

    problem->fixed.kind = STEPC_KERNEL_MATMUL;
    problem->swaps_operands = swapped;
    matmul->batch[0] = matmul->batch[1] = 1;
    for (int i = 0; i < rank - 2; i++)
        stepc_open_field(problem, &matmul->batch[4 - rank + i], shape->dims[i]);
    stepc_open_field(problem, &matmul->m, shape->dims[rank - 2 + swapped]);
    stepc_open_field(problem, &matmul->n, shape->dims[rank - 1 - swapped]);
    stepc_open_field(problem, &matmul->k, node->in[0]->shape.dims[rank - 1]);
    describe_operand(problem, &matmul->a, &in[swapped], rank, swapped);
    describe_operand(problem, &matmul->b, &in[!swapped], rank, swapped);
}

const stepc_op stepc_op_matmul = {.name = "matmul",
                                  .kind = STEPC_OP_KERNEL,
                                  .operand_count = 2,
                                  .infer = infer_matmul,
                                  .gradient = matmul_gradient,
                                  .evaluate = evaluate_matmul,
                                  .result_layout = STEPC_RESULT_MATRICES,
                                  .describe = describe_matmul};

static stepc_shape leading_axes(stepc_shape shape)
{
    shape.rank -= 2;
    return shape;
}

static stepc_shape matrices(stepc_shape leading, stepc_dim rows, stepc_dim columns)
{
    leading.dims[leading.rank++] = rows;
    leading.dims[leading.rank++] = columns;
    return leading;
}

/* Stretches x over `leading`, folded into one axis if the kernel could not take them. */
static stepc_value *stack(stepc_graph *g, stepc_value *x, stepc_shape leading)
{
    stepc_dim rows = x->shape.dims[x->shape.rank - 2];
    stepc_dim columns = x->shape.dims[x->shape.rank - 1];
    x = stepc_broadcast(g, x, matrices(leading, rows, columns));
    if (leading.rank <= 2)
        return x;
    return stepc_reshape(g, x, (stepc_shape){3, {stepc_shape_elements(&leading), rows, columns}});
}

stepc_value *stepc_matmul(stepc_graph *g, stepc_value *a, stepc_value *b)
{
    a = stepc_as_float32(g, "matmul", a);
    b = stepc_as_float32(g, "matmul", b);
    if (!a || !b)
        return NULL;
    stepc_shape a_leading = leading_axes(a->shape);
    stepc_shape b_leading = leading_axes(b->shape);
    stepc_shape leading;
    if (a_leading.rank < 0 || b_leading.rank < 0 ||
        !stepc_dim_equal(a->shape.dims[a_leading.rank + 1], b->shape.dims[b_leading.rank]) ||
        !stepc_shape_broadcast(&a_leading, &b_leading, &leading))
        return stepc_graph_fail(
            g, STEPC_ERR_SHAPE,
            "matmul: cannot multiply %s by %s; needs [..., M, K] and [..., K, N]",
            stepc_describe_shape(&a->shape).text, stepc_describe_shape(&b->shape).text);

    stepc_dim m = a->shape.dims[a_leading.rank];
    stepc_dim depth = b->shape.dims[b_leading.rank];
    stepc_shape result = matrices(leading, m, b->shape.dims[b_leading.rank + 1]);
    if (b_leading.rank == 0) {
        /* One tall product, whose gradient for b needs no sum over a stack. */
        stepc_dim rows = stepc_dim_product(stepc_shape_elements(&leading), m);
        a = stepc_reshape(g, a, (stepc_shape){2, {rows, depth}});
    } else {
        a = stack(g, a, leading);
        b = stack(g, b, leading);
    }
    return stepc_reshape(g, stepc_apply(g, &stepc_op_matmul, STEPC_OPERANDS(a, b), NULL), result);
}
