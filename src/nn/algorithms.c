#include "nn/algorithms.h"

#include <stdio.h>
#include <stdlib.h>

typedef stepc_algorithm_settings settings;

/* In float32 even if the tensor has no axes. Until here scalars are float64, where 1 - 0.999^t is
 * accurate. */
static stepc_value *scale(stepc_graph *g, stepc_value *tensor, stepc_value *scalar)
{
    return stepc_mul(g, tensor, stepc_cast(g, scalar, STEPC_F32));
}

static stepc_value *one_minus(stepc_graph *g, stepc_value *x)
{
    return stepc_sub(g, stepc_constant(g, 1), x);
}

static stepc_value *is_positive(stepc_graph *g, stepc_value *x)
{
    return stepc_less(g, stepc_constant(g, 0), x);
}

/* ---- State. With a sparse gradient, tensors are only the rows that it has. ---- */

/* A float32 variable "<kind>.<parameter>". */
static stepc_value *state(stepc_graph *g, const char *kind, stepc_trainable t, stepc_shape shape,
                          double first)
{
    stepc_push_scope(g, "%s", kind);
    stepc_value *variable = stepc_variable(g, t.name, STEPC_ROLE_PROGRESS, STEPC_F32, shape,
                                           (stepc_init){.scale = first});
    stepc_pop_scope(g);
    return variable;
}

static stepc_value *moment(stepc_graph *g, const char *kind, stepc_trainable t)
{
    return state(g, kind, t, stepc_shape_of(t.parameter), 0);
}

static stepc_value *assigned(stepc_graph *g, stepc_value *variable, stepc_value *rows,
                             stepc_value *value)
{
    stepc_assign_rows(g, variable, rows, value);
    return value;
}

/* Keeps a share of a moment and adds `push`. Returns its new value. */
static stepc_value *decaying_sum(stepc_graph *g, const char *kind, stepc_trainable t,
                                 stepc_value *push, stepc_value *kept)
{
    stepc_value *variable = moment(g, kind, t);
    stepc_value *old = stepc_read_rows(g, variable, t.rows);
    return assigned(g, variable, t.rows, stepc_add(g, scale(g, old, kept), push));
}

static stepc_value *average(stepc_graph *g, const char *kind, stepc_trainable t,
                            stepc_value *sample, stepc_value *beta)
{
    return decaying_sum(g, kind, t, scale(g, sample, one_minus(g, beta)), beta);
}

static stepc_value *update_number(stepc_graph *g, stepc_trainable t, const settings *s)
{
    if (s->number)
        return s->number;
    stepc_value *count = state(g, "step", t, STEPC_SCALAR, 0);
    stepc_value *next = stepc_add(g, count, stepc_constant(g, 1));
    return stepc_cast(g, assigned(g, count, NULL, next), STEPC_F64);
}

/* ---- Parts that algorithms share ---- */

static stepc_value *plus_decay(stepc_graph *g, stepc_value *x, stepc_trainable t, const settings *s)
{
    if (!s->weight_decay || t.rows)
        return x;
    return stepc_add(g, x, scale(g, t.parameter, s->weight_decay));
}

/* The weights after decay that is kept apart from the gradient. */
static stepc_value *shrunk(stepc_graph *g, stepc_trainable t, stepc_value *rate, const settings *s)
{
    if (!s->weight_decay)
        return t.parameter;
    return scale(g, t.parameter, one_minus(g, stepc_mul(g, rate, s->weight_decay)));
}

static stepc_value *over(stepc_graph *g, stepc_value *x, stepc_value *size, const settings *s)
{
    return stepc_div(g, x, stepc_add(g, size, stepc_cast(g, s->epsilon, STEPC_F32)));
}

/* An algorithm's result: the next weights are weights - rate * direction. */
typedef struct {
    stepc_value *direction, *rate;
    stepc_value *weights; /* NULL for the present ones. */
} descent;

/* A buffer that starts at zero gives PyTorch's special first step by itself, but for dampening. */
static stepc_value *dampened(stepc_graph *g, stepc_trainable t, stepc_value *gradient,
                             const settings *s)
{
    if (!s->dampening)
        return gradient;
    stepc_value *has_momentum = state(g, "has_momentum", t, STEPC_SCALAR, 0);
    stepc_assign(g, has_momentum, stepc_constant(g, 1));
    return scale(g, gradient, one_minus(g, stepc_mul(g, s->dampening, has_momentum)));
}

static descent with_momentum(stepc_graph *g, stepc_trainable t, stepc_value *direction,
                             const settings *s)
{
    if (s->momentum) {
        stepc_value *push = dampened(g, t, direction, s);
        stepc_value *moving = decaying_sum(g, "momentum_buffer", t, push, s->momentum);
        direction = s->nesterov ? stepc_add(g, direction, scale(g, moving, s->momentum)) : moving;
    }
    return (descent){.direction = direction, .rate = s->rate};
}

/* What undoes the pull toward 0 of the first moment, and of the second one's root. */
typedef struct {
    stepc_value *mean, *root;
} corrections;

static corrections bias_corrections(stepc_graph *g, stepc_trainable t, const settings *s)
{
    stepc_value *number = update_number(g, t, s), *one = stepc_constant(g, 1);
    stepc_value *mean = stepc_div(g, one, one_minus(g, stepc_pow(g, s->beta1, number)));
    stepc_value *square = one_minus(g, stepc_pow(g, s->beta2, number));
    return (corrections){mean, stepc_div(g, one, stepc_sqrt(g, square))};
}

static stepc_value *root_mean_square(stepc_graph *g, stepc_trainable t, stepc_value *gradient,
                                     const settings *s)
{
    stepc_value *square = average(g, "exp_avg_sq", t, stepc_mul(g, gradient, gradient), s->beta2);
    if (s->amsgrad) {
        stepc_value *largest = moment(g, "max_exp_avg_sq", t);
        square = assigned(g, largest, NULL, stepc_maximum(g, largest, square));
    }
    return stepc_sqrt(g, square);
}

/* ---- torch.optim ---- */

static descent sgd(stepc_graph *g, stepc_trainable t, const settings *s)
{
    return with_momentum(g, t, plus_decay(g, t.gradient, t, s), s);
}

static descent adam(stepc_graph *g, stepc_trainable t, const settings *s)
{
    bool decouples = s->algorithm == STEPC_ALGORITHM_ADAMW;
    corrections unbias = bias_corrections(g, t, s);
    stepc_value *rate = stepc_cast(g, stepc_mul(g, s->rate, unbias.mean), STEPC_F32);
    unbias.root = stepc_cast(g, unbias.root, STEPC_F32);

    stepc_value *gradient = decouples ? t.gradient : plus_decay(g, t.gradient, t, s);
    stepc_value *mean = average(g, "exp_avg", t, gradient, s->beta1);
    stepc_value *size = scale(g, root_mean_square(g, t, gradient, s), unbias.root);
    stepc_value *direction = over(g, mean, size, s);
    return (descent){direction, rate, decouples ? shrunk(g, t, s->rate, s) : NULL};
}

/* Unlike Adam, it adds epsilon before it corrects the bias. */
static descent sparse_adam(stepc_graph *g, stepc_trainable t, const settings *s)
{
    corrections unbias = bias_corrections(g, t, s);
    stepc_value *rate = stepc_div(g, stepc_mul(g, s->rate, unbias.mean), unbias.root);
    stepc_value *mean = average(g, "exp_avg", t, t.gradient, s->beta1);
    stepc_value *size = root_mean_square(g, t, t.gradient, s);
    return (descent){.direction = over(g, mean, size, s), .rate = rate};
}

static descent rmsprop(stepc_graph *g, stepc_trainable t, const settings *s)
{
    update_number(g, t, s); /* PyTorch keeps the count, though it has no use for it. */
    stepc_value *gradient = plus_decay(g, t.gradient, t, s);
    stepc_value *spread = average(g, "square_avg", t, stepc_mul(g, gradient, gradient), s->beta2);
    if (s->centered) {
        stepc_value *mean = average(g, "grad_avg", t, gradient, s->beta2);
        spread = stepc_sub(g, spread, stepc_mul(g, mean, mean));
    }
    stepc_value *direction = over(g, gradient, stepc_sqrt(g, spread), s);
    if (s->momentum)
        direction = decaying_sum(g, "momentum_buffer", t, direction, s->momentum);
    return (descent){.direction = direction, .rate = s->rate};
}

static descent adagrad(stepc_graph *g, stepc_trainable t, const settings *s)
{
    stepc_value *one = stepc_constant(g, 1);
    stepc_value *earlier = stepc_sub(g, update_number(g, t, s), one);
    stepc_value *slowing = stepc_add(g, stepc_mul(g, earlier, s->rate_decay), one);
    stepc_value *rate = stepc_div(g, s->rate, slowing);

    stepc_value *gradient = plus_decay(g, t.gradient, t, s);
    stepc_value *sum = state(g, "sum", t, stepc_shape_of(t.parameter), s->first_sum);
    stepc_value *old = stepc_read_rows(g, sum, t.rows);
    sum = assigned(g, sum, t.rows, stepc_add(g, old, stepc_mul(g, gradient, gradient)));
    return (descent){.direction = over(g, gradient, stepc_sqrt(g, sum), s), .rate = rate};
}

/* ---- timm.optim: trust ratios ---- */

stepc_value *stepc_add_squares(stepc_graph *g, stepc_value *total, stepc_value *x)
{
    stepc_value *sum = stepc_sum(g, stepc_mul(g, x, x), stepc_all_axes(x), false);
    sum = stepc_cast(g, sum, STEPC_F64);
    return total ? stepc_add(g, total, sum) : sum;
}

stepc_value *stepc_share_within(stepc_graph *g, stepc_value *squares, stepc_value *limit)
{
    stepc_value *norm = stepc_sqrt(g, squares), *share = stepc_div(g, limit, norm);
    return stepc_where(g, stepc_less(g, limit, norm), share, stepc_constant(g, 1));
}

static stepc_value *norm_of(stepc_graph *g, stepc_value *x)
{
    return stepc_sqrt(g, stepc_add_squares(g, NULL, x));
}

/* `ratio`, unless a norm is 0. */
static stepc_value *defined(stepc_graph *g, stepc_value *ratio, stepc_value *weight_norm,
                            stepc_value *step_norm)
{
    stepc_value *least = stepc_minimum(g, weight_norm, step_norm);
    return stepc_where(g, is_positive(g, least), ratio, stepc_constant(g, 1));
}

static bool may_adapt(const settings *s)
{
    return s->weight_decay || s->always_adapt;
}

/* Whether the weight decay is 0 is known only as the step runs. */
static stepc_value *trusted(stepc_graph *g, stepc_value *ratio, const settings *s)
{
    stepc_value *one = stepc_constant(g, 1);
    if (s->trust_clip)
        ratio = stepc_minimum(g, ratio, one);
    return s->always_adapt ? ratio : stepc_where(g, is_positive(g, s->weight_decay), ratio, one);
}

static descent lars(stepc_graph *g, stepc_trainable t, const settings *s)
{
    if (!may_adapt(s))
        return sgd(g, t, s);
    stepc_value *weight_norm = norm_of(g, t.parameter), *gradient_norm = norm_of(g, t.gradient);
    stepc_value *bound = stepc_add(g, gradient_norm, s->epsilon);
    if (s->weight_decay)
        bound = stepc_add(g, bound, stepc_mul(g, weight_norm, s->weight_decay));
    stepc_value *ratio = stepc_div(g, stepc_mul(g, s->trust_coeff, weight_norm), bound);
    ratio = defined(g, ratio, weight_norm, gradient_norm);
    ratio = trusted(g, s->trust_clip ? stepc_div(g, ratio, s->rate) : ratio, s);
    return with_momentum(g, t, scale(g, plus_decay(g, t.gradient, t, s), ratio), s);
}

/* Keeps the elements that agree with the gradient, enlarged to make up for the others. */
static stepc_value *cautious(stepc_graph *g, stepc_value *direction, stepc_value *gradient)
{
    stepc_value *mask = stepc_cast(g, is_positive(g, stepc_mul(g, direction, gradient)), STEPC_F32);
    stepc_value *share = stepc_mean(g, mask, stepc_all_axes(mask), false);
    share = stepc_maximum(g, share, stepc_constant(g, 1e-3));
    return stepc_mul(g, direction, stepc_div(g, mask, share));
}

static stepc_value *lamb_direction(stepc_graph *g, stepc_trainable t, const settings *s)
{
    stepc_value *gradient =
        s->gradient_share ? scale(g, t.gradient, s->gradient_share) : t.gradient;
    stepc_value *mean = s->lamb.no_grad_averaging
                            ? decaying_sum(g, "exp_avg", t, gradient, s->beta1)
                            : average(g, "exp_avg", t, gradient, s->beta1);
    stepc_value *size = root_mean_square(g, t, gradient, s);
    if (!s->lamb.no_bias_correction) {
        corrections unbias = bias_corrections(g, t, s);
        mean = scale(g, mean, unbias.mean);
        size = scale(g, size, unbias.root);
    }
    stepc_value *direction = over(g, mean, size, s);
    return s->lamb.caution ? cautious(g, direction, gradient) : direction;
}

static stepc_value *lamb_decay_rate(stepc_graph *g, const settings *s)
{
    if (!s->lamb.corrected_weight_decay)
        return s->rate;
    stepc_value *corrected = stepc_div(g, stepc_mul(g, s->rate, s->rate), s->peak_rate);
    return stepc_where(g, is_positive(g, s->peak_rate), corrected, s->rate);
}

static descent lamb(stepc_graph *g, stepc_trainable t, const settings *s)
{
    descent d = {lamb_direction(g, t, s), s->rate, t.parameter};
    if (s->lamb.decoupled_decay)
        d.weights = shrunk(g, t, lamb_decay_rate(g, s), s);
    else
        d.direction = plus_decay(g, d.direction, t, s);
    if (may_adapt(s)) {
        stepc_value *weight_norm = norm_of(g, d.weights), *step_norm = norm_of(g, d.direction);
        stepc_value *ratio = stepc_div(g, weight_norm, step_norm);
        d.rate = stepc_mul(g, d.rate, trusted(g, defined(g, ratio, weight_norm, step_norm), s));
    }
    return d;
}

/* ---- Applying one ---- */

static const struct {
    const char *name;
    descent (*descend)(stepc_graph *g, stepc_trainable t, const settings *s);
    bool takes_rows; /* Without momentum, which would move rows that the step did not use. */
} algorithms[STEPC_ALGORITHM_COUNT] = {
    [STEPC_ALGORITHM_SGD] = {"sgd", sgd, true},
    [STEPC_ALGORITHM_ADAM] = {"adam", adam, false},
    [STEPC_ALGORITHM_ADAMW] = {"adamw", adam, false},
    [STEPC_ALGORITHM_RMSPROP] = {"rmsprop", rmsprop, false},
    [STEPC_ALGORITHM_ADAGRAD] = {"adagrad", adagrad, true},
    [STEPC_ALGORITHM_SPARSE_ADAM] = {"sparse_adam", sparse_adam, true},
    [STEPC_ALGORITHM_LARS] = {"lars", lars, false},
    [STEPC_ALGORITHM_LAMB] = {"lamb", lamb, false},
};

const char *stepc_algorithm_name(stepc_algorithm algorithm)
{
    return algorithms[algorithm].name;
}

static void forbid_decay(stepc_graph *g, stepc_trainable t, const settings *s)
{
    char *rule = NULL;
    if (asprintf(&rule, "weight_decay must be 0 for '%s', whose gradient is sparse", t.name) < 0) {
        stepc_graph_fail(g, STEPC_ERR_MEMORY, "out of memory building the optimizer");
        return;
    }
    if (s->starts_with_decay)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "%s; give it a group of its own", rule);
    stepc_value *is_zero = stepc_equal(g, s->weight_decay, stepc_constant(g, 0));
    stepc_check(g, is_zero, s->weight_decay, STEPC_ERR_INPUT, rule);
    free(rule);
}

static void check_sparseness(stepc_graph *g, stepc_trainable t, const settings *s)
{
    bool takes_rows = algorithms[s->algorithm].takes_rows;
    if (t.rows && (!takes_rows || s->momentum))
        stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED,
                         "%s%s cannot update '%s', whose gradient is sparse; give it to plain SGD, "
                         "Adagrad or SparseAdam, or do not make it sparse",
                         algorithms[s->algorithm].name, takes_rows ? " with momentum" : "", t.name);
    else if (t.rows && s->weight_decay)
        forbid_decay(g, t, s);
    else if (!t.rows && s->algorithm == STEPC_ALGORITHM_SPARSE_ADAM)
        stepc_graph_fail(g, STEPC_ERR_UNSUPPORTED,
                         "sparse_adam cannot update '%s', whose gradient is dense; give it to "
                         "Adam, or make it sparse",
                         t.name);
}

void stepc_apply_algorithm(stepc_graph *g, stepc_trainable t, const settings *s)
{
    check_sparseness(g, t, s);
    if (s->maximize)
        t.gradient = stepc_neg(g, t.gradient);
    descent d = algorithms[s->algorithm].descend(g, t, s);
    stepc_value *weights = d.weights ? d.weights : stepc_read_rows(g, t.parameter, t.rows);
    stepc_value *next = stepc_sub(g, weights, scale(g, d.direction, d.rate));
    stepc_push_scope(g, "%s", algorithms[s->algorithm].name);
    stepc_assign_rows(g, t.parameter, t.rows, next);
    stepc_pop_scope(g);
}
