#include "nn/algorithms.h"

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

/* A float32 variable "<kind>.<parameter>", at first zero. */
static stepc_value *state(stepc_graph *g, const char *kind, stepc_trainable t, stepc_shape shape)
{
    stepc_push_scope(g, "%s", kind);
    stepc_value *variable =
        stepc_variable(g, t.name, STEPC_ROLE_PROGRESS, STEPC_F32, shape, (stepc_init){0});
    stepc_pop_scope(g);
    return variable;
}

static stepc_value *moment(stepc_graph *g, const char *kind, stepc_trainable t)
{
    return state(g, kind, t, stepc_shape_of(t.parameter));
}

static stepc_value *assigned(stepc_graph *g, stepc_value *variable, stepc_value *value)
{
    stepc_assign(g, variable, value);
    return value;
}

/* Moves a moving average toward `sample`, and returns its new value. */
static stepc_value *average(stepc_graph *g, stepc_value *variable, stepc_value *sample,
                            stepc_value *beta)
{
    stepc_value *kept = scale(g, variable, beta);
    return assigned(g, variable, stepc_add(g, kept, scale(g, sample, one_minus(g, beta))));
}

static stepc_value *velocity(stepc_graph *g, stepc_trainable t, stepc_value *push,
                             const stepc_algorithm_settings *s)
{
    stepc_value *buffer = moment(g, "momentum_buffer", t);
    return assigned(g, buffer, stepc_add(g, scale(g, buffer, s->momentum), push));
}

static stepc_value *update_number(stepc_graph *g, stepc_trainable t,
                                  const stepc_algorithm_settings *s)
{
    if (s->number)
        return s->number;
    stepc_value *count = state(g, "step", t, STEPC_SCALAR);
    return stepc_cast(g, assigned(g, count, stepc_add(g, count, stepc_constant(g, 1))), STEPC_F64);
}

static stepc_value *gradient_of(stepc_graph *g, stepc_trainable t,
                                const stepc_algorithm_settings *s)
{
    stepc_value *gradient = s->maximize ? stepc_neg(g, t.gradient) : t.gradient;
    if (!s->weight_decay || s->decouples_decay)
        return gradient;
    return stepc_add(g, gradient, scale(g, t.parameter, s->weight_decay));
}

static stepc_value *over(stepc_graph *g, stepc_value *x, stepc_value *size,
                         const stepc_algorithm_settings *s)
{
    return stepc_div(g, x, stepc_add(g, size, stepc_cast(g, s->epsilon, STEPC_F32)));
}

static void descend(stepc_graph *g, stepc_trainable t, stepc_value *direction, stepc_value *rate,
                    const stepc_algorithm_settings *s)
{
    stepc_value *weight = t.parameter;
    if (s->weight_decay && s->decouples_decay)
        weight = scale(g, weight, one_minus(g, stepc_mul(g, s->rate, s->weight_decay)));
    stepc_assign(g, t.parameter, stepc_sub(g, weight, scale(g, direction, rate)));
}

/* A buffer that starts at zero gives PyTorch's special first step by itself, but for dampening. */
static stepc_value *dampened(stepc_graph *g, stepc_trainable t, stepc_value *gradient,
                             const stepc_algorithm_settings *s)
{
    if (!s->dampening)
        return gradient;
    stepc_value *has_momentum = state(g, "has_momentum", t, STEPC_SCALAR);
    stepc_assign(g, has_momentum, stepc_constant(g, 1));
    return scale(g, gradient, one_minus(g, stepc_mul(g, s->dampening, has_momentum)));
}

void stepc_apply_sgd(stepc_graph *g, stepc_trainable t, const stepc_algorithm_settings *s)
{
    stepc_value *direction = gradient_of(g, t, s);
    if (s->momentum) {
        stepc_value *moving = velocity(g, t, dampened(g, t, direction, s), s);
        direction = s->nesterov ? stepc_add(g, direction, scale(g, moving, s->momentum)) : moving;
    }
    descend(g, t, direction, s->rate, s);
}

void stepc_apply_adam(stepc_graph *g, stepc_trainable t, const stepc_algorithm_settings *s)
{
    stepc_value *number = update_number(g, t, s);
    stepc_value *correction1 = one_minus(g, stepc_pow(g, s->beta1, number));
    stepc_value *correction2 = one_minus(g, stepc_pow(g, s->beta2, number));
    stepc_value *rate = stepc_cast(g, stepc_div(g, s->rate, correction1), STEPC_F32);
    stepc_value *unbias =
        stepc_cast(g, stepc_div(g, stepc_constant(g, 1), stepc_sqrt(g, correction2)), STEPC_F32);

    stepc_value *gradient = gradient_of(g, t, s);
    stepc_value *mean = average(g, moment(g, "exp_avg", t), gradient, s->beta1);
    stepc_value *square =
        average(g, moment(g, "exp_avg_sq", t), stepc_mul(g, gradient, gradient), s->beta2);
    if (s->amsgrad) {
        stepc_value *largest = moment(g, "max_exp_avg_sq", t);
        square = assigned(g, largest, stepc_maximum(g, largest, square));
    }
    descend(g, t, over(g, mean, scale(g, stepc_sqrt(g, square), unbias), s), rate, s);
}

void stepc_apply_rmsprop(stepc_graph *g, stepc_trainable t, const stepc_algorithm_settings *s)
{
    update_number(g, t, s); /* PyTorch keeps the count, though it has no use for it. */
    stepc_value *gradient = gradient_of(g, t, s);
    stepc_value *spread =
        average(g, moment(g, "square_avg", t), stepc_mul(g, gradient, gradient), s->beta2);
    if (s->centered) {
        stepc_value *mean = average(g, moment(g, "grad_avg", t), gradient, s->beta2);
        spread = stepc_sub(g, spread, stepc_mul(g, mean, mean));
    }
    stepc_value *direction = over(g, gradient, stepc_sqrt(g, spread), s);
    descend(g, t, s->momentum ? velocity(g, t, direction, s) : direction, s->rate, s);
}
