/* What the families of operations share. */
#ifndef STEPC_GRAPH_OPS_RULES_H
#define STEPC_GRAPH_OPS_RULES_H

#include "graph/op.h"

/* The head of a gradient rule, whose parameters are always the same. */
#define STEPC_GRADIENT_RULE(name)                                                            \
    static void name(__attribute__((unused)) stepc_graph *g,                                 \
                     __attribute__((unused)) const stepc_node *node, stepc_value *const *dy, \
                     stepc_value **dx)

/* Defines the reference meaning of an elementwise operation on x[0], x[1] and x[2]. */
#define STEPC_SCALAR_RULE(name, expression)                                             \
    static double name(__attribute__((unused)) const stepc_node *node, const double *x) \
    {                                                                                   \
        return expression;                                                              \
    }

/* The fields that most elementwise descriptors share. */
#define STEPC_ELEMENTWISE(op, operands)                                     \
    .name = #op, .kind = STEPC_OP_ELEMENTWISE, .operand_count = (operands), \
    .infer = stepc_infer_like_last_operand, .scalar = op##_scalar, .gradient = op##_gradient

/* The same for a composite whose result is shaped like its one operand. */
#define STEPC_COMPOSITE(op)                                            \
    .name = #op, .kind = STEPC_OP_COMPOSITE, .operand_count = 1,       \
    .infer = stepc_infer_like_last_operand, .gradient = op##_gradient, \
    .decompose = op##_decomposition

/* The head of a decomposition. */
#define STEPC_DECOMPOSITION(name)                                                            \
    static stepc_value *name(__attribute__((unused)) stepc_graph *g, stepc_value *const *in, \
                             __attribute__((unused)) const stepc_attributes *attr)

static inline bool stepc_is_float(stepc_dtype dtype)
{
    return dtype == STEPC_F32 || dtype == STEPC_F64;
}

/* ---- Shape rules ---- */

void stepc_infer_like_last_operand(stepc_graph *g, stepc_node *node);
void stepc_infer_from_attributes(stepc_graph *g, stepc_node *node);

/* ---- Elementwise builders: they promote and broadcast the operands ---- */

typedef enum {
    STEPC_ANY_TYPE,
    STEPC_NUMBERS, /* Not booleans alone. */
    STEPC_FLOATS,  /* Others become float32. */
    STEPC_BOOLEANS,
} stepc_operand_kind;

/* Casts `values` to their common type. False after a failure. */
bool stepc_promote(stepc_graph *g, const char *name, stepc_operand_kind kind, stepc_value **values,
                   int count);

/* Applies `op` to operands whose types are settled. */
stepc_value *stepc_apply_broadcast(stepc_graph *g, const stepc_op *op, stepc_value **operands);

stepc_value *stepc_unary(stepc_graph *g, const stepc_op *op, stepc_operand_kind kind,
                         stepc_value *x);
stepc_value *stepc_binary(stepc_graph *g, const stepc_op *op, stepc_operand_kind kind,
                          stepc_value *a, stepc_value *b);

/* ---- Constants ---- */

stepc_value *stepc_typed_constant(stepc_graph *g, stepc_dtype dtype, double value);

/* True for a result of stepc_constant, whose type is still open. */
bool stepc_is_untyped(const stepc_value *value);

static inline stepc_value *stepc_scale(stepc_graph *g, stepc_value *x, double factor)
{
    return stepc_mul(g, x, stepc_constant(g, factor));
}

static inline stepc_value *stepc_one_minus(stepc_graph *g, stepc_value *x)
{
    return stepc_sub(g, stepc_constant(g, 1), x);
}

static inline stepc_value *stepc_zero_where(stepc_graph *g, stepc_value *condition, stepc_value *x)
{
    return stepc_where(g, condition, stepc_constant(g, 0), x);
}

/* ---- Reductions over a set of axes, which stay in place with size 1 ---- */

/* Checks `axes` against x. False after a failure. */
bool stepc_resolve_axes(stepc_graph *g, const char *name, const stepc_value *x, stepc_axes axes,
                        stepc_axis_set *set);

/* The same for one axis, which then counts from the front. */
bool stepc_resolve_axis(stepc_graph *g, const char *name, const stepc_value *x, int *axis);

/* Refuses other types, and settles that of a constant. */
stepc_value *stepc_as_float32(stepc_graph *g, const char *name, stepc_value *x);

stepc_value *stepc_sum_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes);
stepc_value *stepc_mean_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes);
stepc_value *stepc_max_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes);
stepc_moments stepc_moments_over(stepc_graph *g, stepc_value *x, stepc_axis_set axes);

/* The element of `small` that element `index` of `large` stretches from or reduces to. The two
 * have one rank. */
int64_t stepc_shrunk_index(const stepc_array *large, const stepc_array *small, int64_t index);

/* The product of the sizes of the axes after `axis`. */
int64_t stepc_elements_behind(const stepc_array *array, int axis);

#endif
