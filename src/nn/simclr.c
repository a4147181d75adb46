/* SimCLR (Chen et al., 2020): the projection head and the NT-Xent loss. */
#include <math.h>

#include "stepc/nn.h"

enum {
    USUAL_PROJECTION_WIDTH = 128
};

static const double shortest_norm = 1e-12; /* As in torch.nn.functional.normalize. */

stepc_value *stepc_projection_head(stepc_graph *g, const char *name, stepc_value *features,
                                   stepc_projection_options options)
{
    if (!name)
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "a layer needs a name");
    stepc_push_scope(g, "%s", name);
    stepc_shape shape = stepc_shape_of(features);
    if (shape.rank != 2)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "a projection head needs features [N, F], not an input of %d axes",
                                shape.rank);
    int64_t hidden = options.hidden ? options.hidden : shape.dims[1].coefficient;
    int64_t outputs = options.outputs ? options.outputs : USUAL_PROJECTION_WIDTH;
    stepc_weight_options first = {.no_bias = options.batch_norm};
    stepc_value *x = stepc_linear(g, "fc1", features, hidden, first);
    if (options.batch_norm)
        x = stepc_batch_norm(g, "bn1", x, (stepc_batch_norm_options){.training = options.training});
    x = stepc_linear(g, "fc2", stepc_relu(g, x), outputs, (stepc_weight_options){0});
    stepc_pop_scope(g);
    return x;
}

/* The square is bounded, not its root, whose slope at 0 is infinite. */
static stepc_value *unit_rows(stepc_graph *g, stepc_value *x)
{
    stepc_value *squares = stepc_sum(g, stepc_mul(g, x, x), STEPC_AXES(1), true);
    squares = stepc_maximum(g, squares, stepc_constant(g, shortest_norm * shortest_norm));
    return stepc_div(g, x, stepc_sqrt(g, squares));
}

/* [N, N]: how far each row's number is from each column's. */
static stepc_value *distances(stepc_graph *g, stepc_dim count)
{
    stepc_value *columns = stepc_iota(g, count);
    stepc_value *rows = stepc_reshape(g, columns, (stepc_shape){2, {count, {.coefficient = 1}}});
    return stepc_abs(g, stepc_sub(g, rows, columns));
}

/* [N, N] -> [N]: the one element of each row that is chosen. */
static stepc_value *pick(stepc_graph *g, stepc_value *scores, stepc_value *chosen)
{
    return stepc_sum(g, stepc_where(g, chosen, scores, stepc_constant(g, 0)), STEPC_AXES(1), false);
}

/* A tie is a miss, so that projections which have all collapsed to one point score 0. */
static stepc_value *accuracy(stepc_graph *g, stepc_value *logits, stepc_value *is_pair)
{
    stepc_value *others = stepc_where(g, is_pair, stepc_constant(g, -INFINITY), logits);
    stepc_value *rival = stepc_max(g, others, STEPC_AXES(1), false);
    stepc_value *wins = stepc_less(g, rival, pick(g, logits, is_pair));
    return stepc_mean(g, stepc_cast(g, wins, STEPC_F32), STEPC_AXES(0), false);
}

stepc_contrast stepc_nt_xent(stepc_graph *g, stepc_value *projections, double temperature)
{
    stepc_shape shape = stepc_shape_of(projections);
    if (shape.rank != 2 || shape.dims[0].coefficient % 2 != 0)
        stepc_graph_fail(g, STEPC_ERR_SHAPE,
                         "NT-Xent needs projections [2B, D]: two views joined along the batch");
    if (!(temperature > 0 && isfinite(temperature)))
        stepc_graph_fail(g, STEPC_ERR_INPUT, "the temperature must be finite and above 0, not %g",
                         temperature);
    if (stepc_graph_status(g, NULL) != STEPC_OK)
        return (stepc_contrast){0};

    stepc_dim images = shape.dims[0];
    images.coefficient /= 2;
    stepc_value *apart = distances(g, shape.dims[0]);
    stepc_value *is_self = stepc_equal(g, apart, stepc_constant(g, 0));
    stepc_value *is_pair = stepc_equal(g, apart, stepc_size(g, images));

    stepc_value *unit = unit_rows(g, projections);
    stepc_value *cosines = stepc_matmul(g, unit, stepc_permute(g, unit, STEPC_AXES(1, 0)));
    stepc_value *logits = stepc_mul(g, cosines, stepc_constant(g, 1 / temperature));
    logits = stepc_where(g, is_self, stepc_constant(g, -INFINITY), logits);
    stepc_value *of_pairs = pick(g, stepc_log_softmax(g, logits, 1), is_pair);
    stepc_value *loss = stepc_neg(g, stepc_mean(g, of_pairs, STEPC_AXES(0), false));
    return (stepc_contrast){loss, accuracy(g, logits, is_pair)};
}
