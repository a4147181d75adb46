/* Random draws as pure functions of (key, counter, counter), so that they can be recomputed and
 * are the same on every device. Keys have 53 bits, which the reference holds exactly. */
#include <math.h>

#include "base/threefry.h"
#include "graph/ops/rules.h"
#include "graph/ops/source.h"

static uint64_t random_bits(const double *x)
{
    return stepc_threefry((uint64_t)(int64_t)x[0], (uint32_t)(int64_t)x[1],
                          (uint32_t)(int64_t)x[2]);
}

static void infer_draw(stepc_graph *g, stepc_node *node)
{
    stepc_infer_like_last_operand(g, node);
    node->out->dtype = STEPC_F32;
}

#define RANDOM(op)                                                                        \
    .name = #op, .kind = STEPC_OP_ELEMENTWISE, .operand_count = 3, .scalar = op##_scalar, \
    .gradient_kind = STEPC_GRADIENT_STOPS, .code = #op "($0, $1, $2)", .extra_cost = 100

STEPC_SCALAR_RULE(random_key_scalar, (double)(random_bits(x) >> 11))

const stepc_op stepc_op_random_key = {RANDOM(random_key), .infer = stepc_infer_like_last_operand};

STEPC_SCALAR_RULE(random_uniform_scalar, (double)(random_bits(x) >> 40) * 0x1p-24)

const stepc_op stepc_op_random_uniform = {RANDOM(random_uniform), .infer = infer_draw};

static stepc_value *next_stream_key(stepc_graph *g)
{
    stepc_value *seed = stepc_global_counter(g, STEPC_SEED_VARIABLE);
    stepc_value *passes = stepc_global_counter(g, STEPC_PASSES_VARIABLE);
    if (g->random_streams == 0)
        stepc_assign(g, passes, stepc_add(g, passes, stepc_constant(g, 1)));
    stepc_value *stream = stepc_typed_constant(g, STEPC_I64, (double)g->random_streams++);
    return stepc_apply(g, &stepc_op_random_key, STEPC_OPERANDS(seed, passes, stream), NULL);
}

/* Counts through `axes` in row-major order, and has size 1 on the others. */
static stepc_value *count_along(stepc_graph *g, stepc_shape shape, stepc_axis_set axes)
{
    for (int i = 0; i < shape.rank; i++)
        if (!stepc_has_axis(axes, i))
            shape.dims[i] = stepc_fixed(1);
    return stepc_reshape(g, stepc_iota(g, stepc_shape_elements(&shape)), shape);
}

stepc_value *stepc_uniform(stepc_graph *g, stepc_shape shape)
{
    if (!stepc_accepts_shape(g, &shape))
        return NULL;
    /* Counting samples apart keeps a sample's draws the same in a batch of any size. */
    stepc_axis_set sample_axes = 0;
    for (int i = 0; i < shape.rank; i++)
        if (!stepc_dim_is_fixed(shape.dims[i]))
            sample_axes |= 1U << i;
    stepc_value *key = next_stream_key(g);
    stepc_value *sample = count_along(g, shape, sample_axes);
    stepc_value *position = count_along(g, shape, ~sample_axes);
    return stepc_apply_broadcast(g, &stepc_op_random_uniform,
                                 STEPC_OPERANDS(key, sample, position));
}

/* Box and Muller's transform. */
stepc_value *stepc_normal(stepc_graph *g, stepc_shape shape)
{
    stepc_value *logarithm = stepc_log1p(g, stepc_neg(g, stepc_uniform(g, shape)));
    stepc_value *radius = stepc_sqrt(g, stepc_scale(g, logarithm, -2));
    stepc_value *angle = stepc_scale(g, stepc_uniform(g, shape), 2 * M_PI);
    return stepc_mul(g, radius, stepc_cos(g, angle));
}
