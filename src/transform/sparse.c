/* The gradient of a table that is only looked up is a sum of scatter_add nodes, whose operands are
 * the rows and their values. */
#include "transform/sparse.h"

#include "graph/ops/rows.h"
#include "graph/ops/rules.h"

static const stepc_value *before_reshaping(const stepc_value *value)
{
    return value->node->op == &stepc_op_reshape ? value->node->in[0] : value;
}

/* Whether positions [1, K, inner] are stretched along their last axis. */
static bool names_whole_rows(const stepc_value *positions)
{
    stepc_dim inner = positions->shape.dims[2];
    for (const stepc_value *value = positions; !stepc_dim_is(inner, 1);) {
        const stepc_node *node = before_reshaping(value)->node;
        if (node->op != &stepc_op_broadcast)
            return false;
        value = node->in[0];
        for (int axis = value->shape.rank - 1; axis >= 0 && !stepc_dim_is(inner, 1); axis--) {
            stepc_dim stretched = node->out->shape.dims[axis];
            if (!stepc_dim_is(value->shape.dims[axis], 1))
                break;
            if (!stepc_dim_divides(stretched, inner))
                return stepc_dim_divides(inner, stretched);
            inner = stepc_dim_quotient(inner, stretched);
        }
    }
    return true;
}

static stepc_value *joined(stepc_graph *g, stepc_value *earlier, stepc_value *more)
{
    return earlier ? stepc_concat(g, STEPC_OPERANDS(earlier, more), 2, 0) : more;
}

static const char *add_lookup(stepc_graph *g, const stepc_node *scatter, stepc_trainable *table)
{
    stepc_shape shape = table->parameter->shape;
    if (scatter->op != &stepc_op_scatter_add || shape.rank == 0 ||
        !stepc_dim_is(scatter->out->shape.dims[0], 1) ||
        !stepc_dim_equal(scatter->out->shape.dims[1], shape.dims[0]) ||
        !names_whole_rows(scatter->in[1]))
        return "the loss also uses it in another way than by gathering whole rows";
    shape.dims[0] = scatter->in[1]->shape.dims[1];
    if (table->rows && !stepc_dims_are_alike(table->rows->shape.dims[0], shape.dims[0]))
        return "one of its look-ups grows with the batch and another does not, or not alike";
    stepc_value *rows = stepc_slice(g, scatter->in[1], 2, stepc_fixed(0), stepc_fixed(1), 1);
    table->rows = joined(g, table->rows, stepc_reshape(g, rows, (stepc_shape){1, {shape.dims[0]}}));
    table->gradient = joined(g, table->gradient, stepc_reshape(g, scatter->in[0], shape));
    return NULL;
}

/* Returns why the gradient is not rows alone, or NULL. Sums grow at their first operand. */
static const char *add_lookups(stepc_graph *g, const stepc_value *gradient, stepc_trainable *table)
{
    const stepc_node *node = before_reshaping(gradient)->node;
    for (; node->op == &stepc_op_add; node = before_reshaping(node->in[0])->node) {
        const char *fault = add_lookups(g, node->in[1], table);
        if (fault)
            return fault;
    }
    return add_lookup(g, node, table);
}

void stepc_keep_rows(stepc_graph *g, stepc_gradients gradients, stepc_patterns tables)
{
    for (size_t i = 0; i < gradients.count; i++) {
        stepc_trainable *table = &gradients.at[i];
        const stepc_value *dense = table->gradient;
        if (!stepc_patterns_match(tables, table->name))
            continue;
        table->gradient = NULL;
        const char *fault = add_lookups(g, dense, table);
        if (fault)
            stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED, "'%s' cannot have a sparse gradient: %s",
                             table->name, fault);
        stepc_coalesce_rows(g, &table->rows, &table->gradient);
    }
}

stepc_value *stepc_dense_gradient(stepc_graph *graph, stepc_trainable trainable)
{
    if (!trainable.rows)
        return trainable.gradient;
    return stepc_spread_rows(graph, trainable.gradient, trainable.rows,
                             stepc_shape_of(trainable.parameter).dims[0]);
}
