/* Clipping, accumulation, freezing and averaging, on losses whose gradients are their inputs. */
#include <math.h>

#include "support/rig.h"

static const stepc_init ones = {STEPC_INIT_CONSTANT, 1};

/* The gradient of "w" is the mean of the samples. */
static stepc_value *weighted_input(rig *r)
{
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 2));
    stepc_value *w = stepc_parameter(r->g, "w", STEPC_SHAPE(2), (stepc_init){0});
    return stepc_mean(r->g, stepc_mul(r->g, w, x), STEPC_AXES(0), false);
}

static void expect_w(rig *r, double first, double second)
{
    expect_all_near(rig_data(r, "w"), (double[]){first, second}, 2, 1e-6);
}

static const stepc_report *report(const rig *r)
{
    return stepc_step_report(r->step);
}

static void clips_by_norm_and_value(void **context)
{
    rig *r = *context;
    rig_train(r, weighted_input(r), (stepc_step_options){.clip.limit = 1});
    rig_run(r, 1, (float[]){3, 4}, NULL);
    expect_w(r, -0.6, -0.8);
    expect_near(report(r)->gradient_norm, 5, 0);
    rig_run(r, 1, (float[]){0.4F, 0.2F}, NULL);
    expect_w(r, -1, -1);

    rig_restart(r, 0);
    rig_train(r, weighted_input(r), (stepc_step_options){.clip = {2, STEPC_CLIP_VALUE, {0}}});
    rig_run(r, 1, (float[]){-3, 1}, NULL);
    expect_w(r, 2, -1);
}

static void clips_each_unit_against_its_weights(void **context)
{
    rig *r = *context;
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(3, 2));
    stepc_value *w = stepc_parameter(r->g, "w", STEPC_SHAPE(3, 2), ones);
    stepc_value *head = stepc_parameter(r->g, "head", STEPC_SHAPE(3, 2), ones);
    stepc_clipping clip = {0.1, STEPC_CLIP_ADAPTIVE, STEPC_PATTERNS("head")};
    rig_train(r, stepc_mul(r->g, stepc_add(r->g, w, head), x), (stepc_step_options){.clip = clip});
    expect_ok(stepc_state_write(r->state, "w", (float[]){6, 8, 6, 8, 0, 0}, 24, &r->err), &r->err);
    rig_run(r, 1, (float[]){3, 4, 0.3F, 0.4F, 3, 4}, NULL);
    expect_all_near(rig_data(r, "w"), (double[]){5.4, 7.2, 5.7, 7.6, -6e-5, -8e-5}, 6, 1e-6);
    expect_all_near(rig_data(r, "head"), (double[]){-2, -3, 0.7, 0.6, -2, -3}, 6, 1e-6);
}

static void a_norm_that_is_not_finite_changes_nothing(void **context)
{
    rig *r = *context;
    rig_train(r, stepc_sqrt(r->g, weighted_input(r)), (stepc_step_options){.clip.limit = 1});
    expect_error(rig_try_run(r, 1, (float[]){3, 4}, NULL), &r->err, STEPC_ERR_NUMERIC,
                 "the norm of the gradients is not finite");
    expect_w(r, 0, 0);
}

static void batches_weigh_by_their_samples(void **context)
{
    rig *r = *context;
    rig_train(r, weighted_input(r), (stepc_step_options){.accumulate = 2});
    rig_run(r, 3, (float[]){1, 0, 1, 0, 1, 0}, NULL);
    assert_false(report(r)->updated);
    assert_null(stepc_step_output(r->step, "optimizer.current_rate"));
    expect_w(r, 0, 0);
    rig_run(r, 1, (float[]){0, 1}, NULL);
    assert_true(report(r)->updated);
    assert_non_null(stepc_step_output(r->step, "optimizer.current_rate"));
    expect_w(r, -0.75, -0.25);

    rig_run(r, 2, (float[]){1, 2, 3, 4}, NULL);
    for (int i = 0; i < 2; i++) {
        expect_ok(stepc_step_flush(r->step, &r->err), &r->err);
        assert_int_equal(report(r)->updated, i == 0);
        expect_w(r, -2.75, -3.25);
    }
    assert_int_equal(report(r)->steps, 3);
    assert_int_equal(report(r)->updates, 2);
    expect_near(rig_get(r, "optimizer.step"), 2, 0);
}

static void a_batch_that_fails_is_not_accumulated(void **context)
{
    rig *r = *context;
    rig_train(r, weighted_input(r), (stepc_step_options){.accumulate = 2});
    rig_run(r, 1, (float[]){2, 0}, NULL);
    expect_error(rig_try_run(r, 1, (float[]){NAN, 0}, NULL), &r->err, STEPC_ERR_NUMERIC, "loss");
    rig_set(r, "optimizer.rate", -1);
    expect_error(rig_try_run(r, 1, (float[]){8, 8}, NULL), &r->err, STEPC_ERR_INPUT, "rate");
    rig_set(r, "optimizer.rate", 1);
    rig_run(r, 1, (float[]){0, 4}, NULL);
    expect_w(r, -1, -2);
}

static void samples_must_be_positive(void **context)
{
    rig *r = *context;
    stepc_value *terms = weighted_input(r);
    stepc_value *samples = stepc_input(r->g, "samples", STEPC_F32, STEPC_SCALAR);
    rig_train(r, terms, (stepc_step_options){.accumulate = 2, .samples = samples});
    expect_error(rig_try_run(r, 1, (float[]){9, 9}, (float[]){0}), &r->err, STEPC_ERR_INPUT,
                 "samples");
    rig_run(r, 1, (float[]){4, 0}, (float[]){1});
    rig_run(r, 1, (float[]){0, 4}, (float[]){3});
    expect_w(r, -1, -3);
}

static void build_cautious(stepc_graph *g, const stepc_trainable *t, size_t count,
                           const void *config)
{
    (void)count, (void)config;
    stepc_check(g, stepc_less(g, t->gradient, stepc_constant(g, 5)), t->gradient, STEPC_ERR_INPUT,
                "too steep");
    stepc_assign(g, t->parameter, stepc_sub(g, t->parameter, t->gradient));
}

static void sums_that_the_optimizer_refuses_are_dropped(void **context)
{
    rig *r = *context;
    rig_train(r, weighted_input(r),
              (stepc_step_options){.optimizer.build = build_cautious, .accumulate = 2});
    rig_run(r, 1, (float[]){99, 0}, NULL);
    expect_error(stepc_step_flush(r->step, &r->err), &r->err, STEPC_ERR_INPUT, "too steep");
    rig_run(r, 1, (float[]){1, 2}, NULL);
    rig_run(r, 1, (float[]){1, 2}, NULL);
    expect_w(r, -1, -2);
}

static void steps_for_other_parameters_accumulate_apart(void **context)
{
    rig *r = *context;
    stepc_value *terms = weighted_input(r);
    terms = stepc_add(r->g, terms, stepc_parameter(r->g, "v", STEPC_SCALAR, (stepc_init){0}));
    rig_train(r, terms, (stepc_step_options){.accumulate = 2, .freeze = STEPC_PATTERNS("v")});
    stepc_step *other;
    stepc_sgd_options sgd = {.update = {.rate = 1, .prefix = "other"}};
    stepc_step_options options = {.loss = stepc_sum(r->g, terms, STEPC_AXES(0), false),
                                  .optimizer = stepc_sgd(&sgd),
                                  .device = r->device,
                                  .accumulate = 2,
                                  .freeze = STEPC_PATTERNS("w")};
    expect_error(stepc_compile(r->g, r->state, &options, &other, &r->err), &r->err, STEPC_ERR_INPUT,
                 "accumulation_name");
    options.accumulation_name = "other";
    expect_ok(stepc_compile(r->g, r->state, &options, &other, &r->err), &r->err);
    const float x[] = {3, 4};
    for (int run = 0; run < 4; run++) {
        rig_run(r, 1, x, NULL);
        expect_ok(stepc_step_run(other, 1, (const void *[]){x}, 1, &r->err), &r->err);
    }
    stepc_step_free(other);
    expect_w(r, -6, -8);
    expect_near(rig_get(r, "v"), -4, 0);
}

static stepc_value *normalized_twice(rig *r)
{
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 1));
    stepc_batch_norm_options training = {.training = true, .epsilon = 3};
    stepc_value *body = stepc_batch_norm(r->g, "body", x, training);
    stepc_output(r->g, "body", body);
    return stepc_batch_norm(r->g, "head", body, training);
}

static void a_frozen_layer_uses_its_running_statistics(void **context)
{
    rig *r = *context;
    const stepc_step_options ways[] = {
        {.freeze = STEPC_PATTERNS("body.*")},
        {.freeze = STEPC_PATTERNS("body.weight", "body.bias"), .accumulate = 2},
        {.freeze = STEPC_PATTERNS("*"), .freeze_except = STEPC_PATTERNS("head.*")}};
    for (size_t i = 0; i < STEPC_COUNT(ways); i++) {
        rig_restart(r, 0);
        rig_train(r, normalized_twice(r), ways[i]);
        rig_set(r, "body.running_mean", 2);
        rig_run(r, 2, (float[]){4, 8}, NULL);
        expect_ok(stepc_step_flush(r->step, &r->err), &r->err);
        expect_all_near(stepc_step_output(r->step, "body"), (double[]){1, 3}, 2, 1e-6);
        expect_near(rig_get(r, "body.running_mean"), 2, 0);
        expect_near(rig_get(r, "body.num_batches_tracked"), 0, 0);
        expect_near(rig_get(r, "body.bias"), 0, 0);
        expect_near(rig_get(r, "head.running_mean"), 0.2, 1e-6);
        expect_near(rig_get(r, "head.bias"), -2, 1e-6);
    }
}

static void a_partly_frozen_layer_keeps_learning_its_statistics(void **context)
{
    rig *r = *context;
    rig_train(r, normalized_twice(r), (stepc_step_options){.freeze = STEPC_PATTERNS("*.bias")});
    rig_run(r, 2, (float[]){4, 6}, NULL);
    expect_all_near(stepc_step_output(r->step, "body"), (double[]){-0.5, 0.5}, 2, 1e-6);
    expect_near(rig_get(r, "body.running_mean"), 0.5, 1e-6);
    expect_near(rig_get(r, "head.bias"), 0, 0);
}

static void freezing_leaves_other_buffers_and_lifts_the_minimum_batch(void **context)
{
    rig *r = *context;
    stepc_value *x = stepc_add(r->g, weighted_input(r), stepc_constant(r->g, 1));
    stepc_value *centre =
        stepc_variable(r->g, "centre", STEPC_ROLE_BUFFER, STEPC_F32, STEPC_SHAPE(2), ones);
    stepc_assign(r->g, centre, stepc_add(r->g, centre, x));
    x = stepc_broadcast(r->g, x, STEPC_SHAPE(STEPC_BATCH, 2));
    x = stepc_batch_norm(r->g, "norm", x, (stepc_batch_norm_options){.training = true});
    rig_train(r, stepc_linear(r->g, "fc", x, 1, (stepc_weight_options){0}),
              (stepc_step_options){.freeze = STEPC_PATTERNS("w", "norm.*")});
    rig_run(r, 1, (float[]){3, 4}, NULL);
    expect_all_near(rig_data(r, "centre"), (double[]){2, 2}, 2, 0);
}

static void layers_that_share_their_moments_cannot_be_frozen(void **context)
{
    rig *r = *context;
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 1));
    stepc_batch_norm_options training = {.training = true};
    stepc_value *a = stepc_batch_norm(r->g, "a", x, training);
    stepc_output(r->g, "y", stepc_add(r->g, a, stepc_batch_norm(r->g, "b", x, training)));
    expect_error(rig_try_options(r, (stepc_step_options){.freeze = STEPC_PATTERNS("b.*")}), &r->err,
                 STEPC_ERR_UNSUPPORTED, "'a.running_mean' or 'b.running_mean'");
}

static void averages_follow_updates_with_a_warm_up(void **context)
{
    rig *r = *context;
    for (int64_t accumulate = 1; accumulate <= 2; accumulate++) {
        rig_restart(r, 0);
        rig_train(r, normalized_twice(r),
                  (stepc_step_options){.ema_decay = 0.5, .accumulate = accumulate});
        expect_near(rig_get(r, "ema.head.weight"), 1, 0);
        double bias = 0, mean = 0;
        for (int t = 0; t < 4; t++) {
            for (int64_t run = 0; run < accumulate; run++)
                rig_run(r, 2, (float[]){4, 6}, NULL);
            double kept = fmin(0.5, 1 - pow(1 + t, -2.0 / 3));
            bias = kept * bias + (1 - kept) * -2 * (t + 1);
            mean = kept * mean + (1 - kept) * 5 * (1 - pow(0.9, (double)accumulate * (t + 1)));
        }
        expect_near(rig_get(r, "ema.head.bias"), bias, 1e-5);
        expect_near(rig_get(r, "ema.body.running_mean"), mean, 1e-5);
    }
}

static void bad_options_are_refused_by_name(void **context)
{
    rig *r = *context;
    stepc_value *terms = weighted_input(r);
    const struct {
        stepc_step_options options;
        const char *fragment;
    } cases[] = {
        {{.freeze = STEPC_PATTERNS("w", "v*")}, "'v*' to freeze matches no parameter"},
        {{.freeze = STEPC_PATTERNS("*")}, "nothing is left to train"},
        {{.freeze = {NULL, 1}}, "NULL"},
        {{.clip = {.limit = 1, .except = STEPC_PATTERNS("head")}}, "'head' not to clip"},
        {{.sparse = STEPC_PATTERNS("table")}, "'table' for sparse gradients"},
        {{.clip.limit = NAN}, "limit for clipping"},
        {{.clip.mode = 3}, "no way to clip"},
        {{.precision = 3}, "no precision"},
        {{.accumulate = -1}, "cannot accumulate -1"},
        {{.samples = terms}, "must be a scalar"},
        {{.ema_decay = 1.5}, "from 0 to 1"},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_step_options options = cases[i].options;
        options.loss = stepc_sum(r->g, terms, STEPC_AXES(0), false);
        options.optimizer = stepc_gradient_outputs();
        expect_error(rig_try_options(r, options), &r->err, STEPC_ERR_INPUT, cases[i].fragment);
    }
    expect_error(rig_try_options(r, (stepc_step_options){.accumulate = 2}), &r->err,
                 STEPC_ERR_INPUT, "need a loss");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_EACH_DEVICE(clips_by_norm_and_value),
        RIG_TEST_ON_EACH_DEVICE(clips_each_unit_against_its_weights),
        RIG_TEST(a_norm_that_is_not_finite_changes_nothing),
        RIG_TEST_ON_EACH_DEVICE(batches_weigh_by_their_samples),
        RIG_TEST_ON_EACH_DEVICE(a_batch_that_fails_is_not_accumulated),
        RIG_TEST(samples_must_be_positive),
        RIG_TEST(sums_that_the_optimizer_refuses_are_dropped),
        RIG_TEST(steps_for_other_parameters_accumulate_apart),
        RIG_TEST(freezing_leaves_other_buffers_and_lifts_the_minimum_batch),
        RIG_TEST(layers_that_share_their_moments_cannot_be_frozen),
        RIG_TEST(a_frozen_layer_uses_its_running_statistics),
        RIG_TEST(a_partly_frozen_layer_keeps_learning_its_statistics),
        RIG_TEST_ON_EACH_DEVICE(averages_follow_updates_with_a_warm_up),
        RIG_TEST(bad_options_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
