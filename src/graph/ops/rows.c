/* Some rows of a table: what sparse gradients and their updates are made of. */
#include "graph/ops/rows.h"

#include "graph/ops/rules.h"

/* ---- find_first(positions): for each, where the first that equals it stands ---- */

static void evaluate_find_first(const stepc_evaluation *e)
{
    for (int64_t i = 0; i < e->out->count; i++) {
        int64_t first = 0;
        while (first < i && e->in->data[first] != e->in->data[i])
            first++;
        e->out->data[i] = (double)first;
    }
}

static void describe_find_first(const stepc_node *node, const stepc_strides *in,
                                const stepc_strides *out, stepc_open_problem *problem)
{
    (void)out;
    problem->fixed.kind = STEPC_KERNEL_FIND_FIRST;
    stepc_open_field(problem, &problem->fixed.index.picks, node->out->shape.dims[0]);
    stepc_open_field(problem, &problem->fixed.index.position_strides[1], in->of[0]);
}

const stepc_op stepc_op_find_first = {.name = "find_first",
                                      .kind = STEPC_OP_KERNEL,
                                      .operand_count = 1,
                                      .infer = stepc_infer_like_last_operand,
                                      .gradient_kind = STEPC_GRADIENT_STOPS,
                                      .evaluate = evaluate_find_first,
                                      .result_layout = STEPC_RESULT_ROW_MAJOR,
                                      .describe = describe_find_first};

/* ---- builders ---- */

static stepc_shape with_rows(stepc_shape shape, stepc_dim rows)
{
    shape.dims[0] = rows;
    return shape;
}

/* [N, ...] as the [1, N, inner] that indexing nodes take. */
static stepc_shape folded(const stepc_shape *shape)
{
    return (stepc_shape){3, {stepc_fixed(1), shape->dims[0], stepc_shape_product(shape, ~1U)}};
}

/* Applies gather or scatter_add to whole rows, with no check. The result has `length` rows. */
static stepc_value *index_rows(stepc_graph *g, const stepc_op *op, stepc_value *x,
                               stepc_value *rows, stepc_dim length)
{
    if (!stepc_accepts(g, x) || !stepc_accepts(g, rows))
        return NULL;
    stepc_shape result = with_rows(x->shape, length);
    stepc_shape picked = with_rows(x->shape, rows->shape.dims[0]);
    rows = stepc_reshape(g, rows, folded(&rows->shape));
    stepc_value *positions = stepc_broadcast(g, rows, folded(&picked));
    stepc_value *operands[] = {stepc_reshape(g, x, folded(&x->shape)), positions};
    stepc_attributes attr = {.shape = folded(&result), .dtype = x->dtype};
    return stepc_reshape(g, stepc_apply(g, op, operands, &attr), result);
}

stepc_value *stepc_spread_rows(stepc_graph *g, stepc_value *values, stepc_value *rows,
                               stepc_dim length)
{
    if (!stepc_accepts(g, values) || !stepc_accepts(g, rows))
        return NULL;
    stepc_shape column = {values->shape.rank, {rows->shape.dims[0]}};
    for (int axis = 1; axis < column.rank; axis++)
        column.dims[axis] = stepc_fixed(1);
    stepc_value *is_filler = stepc_less(g, stepc_reshape(g, rows, column), stepc_constant(g, 0));
    return index_rows(g, &stepc_op_scatter_add, stepc_zero_where(g, is_filler, values), rows,
                      length);
}

void stepc_coalesce_rows(stepc_graph *g, stepc_value **rows, stepc_value **values)
{
    stepc_value *first = stepc_apply(g, &stepc_op_find_first, rows, NULL);
    stepc_dim count = stepc_shape_of(first).dims[0];
    stepc_value *is_first = stepc_equal(g, first, stepc_iota(g, count));
    *values = index_rows(g, &stepc_op_scatter_add, *values, first, count);
    *rows = stepc_where(g, is_first, *rows, stepc_constant(g, -1));
}

bool stepc_accepts_rows(stepc_graph *g, const stepc_value *table, const stepc_value *rows,
                        stepc_shape *picked)
{
    if (!stepc_accepts(g, table) || !stepc_accepts(g, rows))
        return false;
    if (table->shape.rank == 0 || rows->dtype != STEPC_I64 || rows->shape.rank != 1)
        stepc_graph_fail(g, STEPC_ERR_SHAPE,
                         "rows are an int64 vector into a table with an axis, not %s %s into %s",
                         stepc_dtype_name(rows->dtype), stepc_describe_shape(&rows->shape).text,
                         stepc_describe_shape(&table->shape).text);
    *picked = with_rows(table->shape, rows->shape.dims[0]);
    return stepc_graph_ok(g);
}

stepc_value *stepc_read_rows(stepc_graph *graph, stepc_value *variable, stepc_value *rows)
{
    stepc_shape picked;
    if (!rows)
        return stepc_accepts(graph, variable) ? variable : NULL;
    if (!stepc_accepts_rows(graph, variable, rows, &picked))
        return NULL;
    return index_rows(graph, &stepc_op_gather, variable, rows, picked.dims[0]);
}
