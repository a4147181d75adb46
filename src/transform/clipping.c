#include "transform/clipping.h"

#include "graph/ops/rules.h"

static const double LEAST_GRADIENT_NORM = 1e-6;
/* Lets a unit whose weights start at zero move at all. */
static const double LEAST_WEIGHT_NORM = 1e-3;

stepc_value *stepc_gradient_norm(stepc_graph *g, stepc_gradients gradients, stepc_patterns except)
{
    stepc_value *total = stepc_typed_constant(g, STEPC_F32, 0);
    for (size_t i = 0; i < gradients.count; i++) {
        stepc_value *x = gradients.at[i].gradient;
        if (!stepc_patterns_match(except, gradients.at[i].name))
            total = stepc_add(g, total, stepc_sum(g, stepc_mul(g, x, x), stepc_all_axes(x), false));
    }
    return stepc_sqrt(g, total);
}

/* A unit is one output's weights, or the whole of a vector. */
static stepc_value *unit_norms(stepc_graph *g, stepc_value *x)
{
    int rank = stepc_shape_of(x).rank;
    stepc_axis_set axes = ((1U << rank) - 1) & (rank > 1 ? ~1U : ~0U);
    return stepc_sqrt(g, stepc_sum_over(g, stepc_mul(g, x, x), axes));
}

static stepc_value *at_least(stepc_graph *g, stepc_value *x, double least)
{
    return stepc_maximum(g, x, stepc_constant(g, least));
}

static stepc_value *adaptive_factor(stepc_graph *g, stepc_trainable t, stepc_value *limit)
{
    stepc_value *weights =
        stepc_read_rows(g, t.parameter, t.parameter->shape.rank > 1 ? t.rows : NULL);
    stepc_value *allowed =
        stepc_mul(g, at_least(g, unit_norms(g, weights), LEAST_WEIGHT_NORM), limit);
    stepc_value *norm = unit_norms(g, t.gradient);
    stepc_value *share = stepc_div(g, allowed, at_least(g, norm, LEAST_GRADIENT_NORM));
    return stepc_where(g, stepc_less(g, norm, allowed), stepc_constant(g, 1), share);
}

static stepc_value *common_factor(stepc_graph *g, stepc_value *norm, stepc_value *limit)
{
    norm = stepc_add(g, norm, stepc_constant(g, LEAST_GRADIENT_NORM));
    return stepc_minimum(g, stepc_div(g, limit, norm), stepc_constant(g, 1));
}

void stepc_clip_gradients(stepc_graph *g, stepc_gradients gradients, const stepc_clipping *clip)
{
    stepc_value *limit = stepc_typed_constant(g, STEPC_F32, clip->limit);
    stepc_value *factor = common_factor(g, stepc_gradient_norm(g, gradients, clip->except), limit);
    for (size_t i = 0; i < gradients.count; i++) {
        stepc_trainable *t = &gradients.at[i];
        if (stepc_patterns_match(clip->except, t->name))
            continue;
        if (clip->mode == STEPC_CLIP_ADAPTIVE)
            factor = adaptive_factor(g, *t, limit);
        t->gradient =
            clip->mode == STEPC_CLIP_VALUE
                ? stepc_maximum(g, stepc_minimum(g, t->gradient, limit), stepc_neg(g, limit))
                : stepc_mul(g, t->gradient, factor);
    }
}
