#include "nn/update.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

stepc_value *stepc_update_hyperparameter(stepc_graph *g, const char *name, double initial,
                                         double limit)
{
    char rule[96];
    if (isinf(limit))
        snprintf(rule, sizeof rule, "%s must be finite and at least 0", name);
    else
        snprintf(rule, sizeof rule, "%s must be at least 0 and below %g", name, limit);
    if (!(initial >= 0 && initial < limit))
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "%s, not %g", rule, initial);

    /* A bad value set later would ruin every weight without touching that step's loss. */
    stepc_value *value = stepc_hyperparameter(g, name, initial);
    stepc_value *valid = stepc_logical_and(g, stepc_less_equal(g, stepc_constant(g, 0), value),
                                           stepc_less(g, value, stepc_constant(g, limit)));
    stepc_check(g, valid, value, STEPC_ERR_INPUT, rule);
    return value;
}

stepc_value *stepc_update_given_or_usual(stepc_graph *g, const char *name, double given,
                                         double usual, double limit)
{
    return stepc_update_hyperparameter(g, name, given == 0 ? usual : given, limit);
}

double stepc_update_first_sum(stepc_graph *g, double value)
{
    if (!(value >= 0 && isfinite(value)))
        stepc_graph_fail(g, STEPC_ERR_INPUT,
                         "initial_accumulator_value must be finite and at least 0, not %g", value);
    return value;
}

/* The rate at update `t`, on half a cosine from `peak` at update `start`. */
static stepc_value *cosine(stepc_graph *g, stepc_schedule schedule, stepc_value *peak,
                           stepc_value *start, stepc_value *t)
{
    if (schedule.total_steps < 1)
        return stepc_graph_fail(g, STEPC_ERR_INPUT,
                                "a cosine schedule needs total_steps of at least 1, not %" PRId64,
                                schedule.total_steps);
    stepc_value *end =
        stepc_update_hyperparameter(g, "total_steps", (double)schedule.total_steps, INFINITY);
    stepc_value *last = stepc_update_hyperparameter(g, "final_rate", schedule.final_rate, INFINITY);
    stepc_value *one = stepc_constant(g, 1), *half = stepc_constant(g, 0.5);
    stepc_value *length = stepc_maximum(g, stepc_sub(g, end, start), one);
    stepc_value *progress = stepc_div(g, stepc_sub(g, t, start), length);
    stepc_value *wave = stepc_cos(g, stepc_mul(g, progress, stepc_constant(g, M_PI)));
    stepc_value *share = stepc_mul(g, stepc_add(g, wave, one), half);
    stepc_value *rate = stepc_add(g, last, stepc_mul(g, stepc_sub(g, peak, last), share));
    return stepc_where(g, stepc_less(g, t, end), rate, last);
}

/* How often the rate has dropped by update `t`. */
static stepc_value *periods_passed(stepc_graph *g, stepc_schedule schedule, stepc_value *t)
{
    if (schedule.decay_steps < 1)
        return stepc_graph_fail(g, STEPC_ERR_INPUT,
                                "a step schedule needs decay_steps of at least 1, not %" PRId64,
                                schedule.decay_steps);
    stepc_value *period = stepc_hyperparameter(g, "decay_steps", (double)schedule.decay_steps);
    stepc_check(g, stepc_less_equal(g, stepc_constant(g, 1), period), period, STEPC_ERR_INPUT,
                "decay_steps must be at least 1");
    return stepc_floor(g, stepc_div(g, t, period));
}

static stepc_value *milestones_passed(stepc_graph *g, stepc_schedule schedule, stepc_value *t)
{
    if (!schedule.milestones || schedule.milestone_count == 0)
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "a multistep schedule needs milestones");
    stepc_value *passed = stepc_constant(g, 0);
    for (size_t i = 0; i < schedule.milestone_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "milestone.%zu", i);
        stepc_value *milestone =
            stepc_update_hyperparameter(g, name, (double)schedule.milestones[i], INFINITY);
        passed = stepc_add(g, passed, stepc_cast(g, stepc_less_equal(g, milestone, t), STEPC_F64));
    }
    return passed;
}

static stepc_value *dropped(stepc_graph *g, stepc_schedule schedule, stepc_value *peak,
                            stepc_value *times)
{
    stepc_value *factor =
        stepc_update_given_or_usual(g, "decay_rate", schedule.decay_rate, 0.1, INFINITY);
    return stepc_mul(g, peak, stepc_pow(g, factor, times));
}

static stepc_value *scheduled_rate(stepc_graph *g, stepc_schedule schedule, stepc_value *peak,
                                   stepc_value *t)
{
    stepc_value *warmup =
        stepc_update_hyperparameter(g, "warmup_steps", (double)schedule.warmup_steps, INFINITY);
    stepc_value *after_warmup = peak;
    if (schedule.kind == STEPC_SCHEDULE_COSINE)
        after_warmup = cosine(g, schedule, peak, warmup, t);
    else if (schedule.kind == STEPC_SCHEDULE_STEP)
        after_warmup = dropped(g, schedule, peak, periods_passed(g, schedule, t));
    else if (schedule.kind == STEPC_SCHEDULE_MULTISTEP)
        after_warmup = dropped(g, schedule, peak, milestones_passed(g, schedule, t));
    else if (schedule.kind != STEPC_SCHEDULE_CONSTANT)
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "unknown schedule %d", (int)schedule.kind);

    stepc_value *number = stepc_add(g, t, stepc_constant(g, 1));
    stepc_value *share = stepc_div(g, number, stepc_maximum(g, warmup, number));
    return stepc_where(g, stepc_less(g, t, warmup), stepc_mul(g, peak, share), after_warmup);
}

void stepc_update_output(stepc_graph *g, const char *prefix, const char *name, stepc_value *value)
{
    char *whole = NULL;
    if (asprintf(&whole, "%s.%s", prefix, name) < 0) {
        stepc_graph_fail(g, STEPC_ERR_MEMORY, "out of memory building the optimizer");
        return;
    }
    stepc_output(g, whole, value);
    free(whole);
}

stepc_value *stepc_update_counter(stepc_graph *g, const char *name)
{
    stepc_value *count =
        stepc_variable(g, name, STEPC_ROLE_PROGRESS, STEPC_I64, STEPC_SCALAR, (stepc_init){0});
    stepc_assign(g, count, stepc_add(g, count, stepc_constant(g, 1)));
    return stepc_cast(g, count, STEPC_F64);
}

static bool is_in_group(const stepc_graph *g)
{
    const char *scope = stepc_current_scope(g), *start = "optimizer.";
    return strncmp(scope, start, strlen(start)) == 0 &&
           isdigit((unsigned char)scope[strlen(start)]);
}

void stepc_update_enter_group(stepc_graph *g, size_t index)
{
    stepc_push_scope(g, "%s%zu", is_in_group(g) ? "" : "optimizer.", index);
}

stepc_algorithm_settings stepc_update_begin(stepc_graph *g, stepc_algorithm algorithm,
                                            const stepc_update_options *options)
{
    bool in_group = is_in_group(g);
    const char *usual_prefix = in_group ? "" : "optimizer";
    const char *prefix = options->prefix ? options->prefix : usual_prefix;
    stepc_push_scope(g, "%s", prefix);
    stepc_algorithm_settings s = {.algorithm = algorithm,
                                  .starts_with_decay = options->weight_decay != 0};
    stepc_value *t = stepc_update_counter(g, "step");
    s.peak_rate = stepc_update_hyperparameter(g, "rate", options->rate, INFINITY);
    s.rate = scheduled_rate(g, options->schedule, s.peak_rate, t);
    s.weight_decay =
        stepc_update_hyperparameter(g, "weight_decay", options->weight_decay, INFINITY);
    stepc_update_output(g, in_group ? stepc_current_scope(g) : prefix, "current_rate", s.rate);
    return s;
}

bool stepc_update_decays(const stepc_update_options *options, stepc_trainable trainable)
{
    if (!options->decay_skips_biases_and_norms)
        return true;
    const char *last_part = strrchr(trainable.name, '.');
    bool is_bias = last_part && strcmp(last_part, ".bias") == 0;
    return !is_bias && stepc_shape_of(trainable.parameter).rank >= 2;
}
