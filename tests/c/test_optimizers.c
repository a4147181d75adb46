/* Optimizers and schedules against arithmetic. tests/python compares them with torch.optim. */
#include <math.h>

#include "support/rig.h"

static const stepc_init one = {STEPC_INIT_CONSTANT, 1};

/* w * x for a scalar w that starts at 1, so that the input is the gradient. */
static stepc_value *slope_loss(rig *r)
{
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SCALAR);
    return stepc_mul(r->g, stepc_parameter(r->g, "w", STEPC_SCALAR, one), x);
}

/* Takes a step and returns how far w moved. */
static double descend(rig *r, float gradient)
{
    double before = rig_get(r, "w");
    rig_run(r, 1, &gradient, NULL);
    return rig_get(r, "w") - before;
}

/* Adam at rate 0.1, for one weight. */
typedef struct {
    double mean, square, count;
} adam;

static double adam_change(adam *a, double gradient, double beta1)
{
    a->count++;
    a->mean = beta1 * a->mean + (1 - beta1) * gradient;
    a->square = 0.999 * a->square + 0.001 * gradient * gradient;
    double size = sqrt(a->square / (1 - pow(0.999, a->count))) + 1e-8;
    return -0.1 * a->mean / (1 - pow(beta1, a->count)) / size;
}

static void test_rate_and_momentum_change_between_steps(void **context)
{
    rig *r = *context;
    rig_compile(r, slope_loss(r), stepc_sgd(&(stepc_sgd_options){{.rate = 0.5}, .momentum = 0.5}));
    expect_near(descend(r, 2), -0.5 * 2, 0);
    rig_set(r, "optimizer.rate", 0.25);
    expect_near(descend(r, 4), -0.25 * (0.5 * 2 + 4), 0);
    rig_set(r, "optimizer.momentum", 0);
    expect_near(descend(r, 4), -0.25 * 4, 0);
}

static void test_beta1_changes_between_steps(void **context)
{
    rig *r = *context;
    adam expected = {0};
    rig_compile(r, slope_loss(r), stepc_adamw(&(stepc_adamw_options){.update.rate = 0.1}));
    expect_near(descend(r, 3), adam_change(&expected, 3, 0.9), 1e-6);
    rig_set(r, "optimizer.beta1", 0.25);
    expect_near(descend(r, -1), adam_change(&expected, -1, 0.25), 1e-6);
}

static void test_bad_hyperparameter_changes_nothing(void **context)
{
    rig *r = *context;
    rig_compile(r, slope_loss(r), stepc_adamw(&(stepc_adamw_options){.update.rate = 0.1}));
    rig_set(r, "optimizer.beta1", 1);
    expect_error(rig_try_run(r, 1, (float[]){1}, NULL), &r->err, STEPC_ERR_INPUT, "beta1 must be");
    rig_set(r, "optimizer.beta1", 0.9);
    rig_set(r, "optimizer.rate", -0.1);
    expect_error(rig_try_run(r, 1, (float[]){1}, NULL), &r->err, STEPC_ERR_INPUT, "rate must be");
    expect_near(rig_get(r, "w"), 1, 0);
    expect_near(rig_get(r, "optimizer.step"), 0, 0);
}

static void test_schedules(void **context)
{
    static const struct {
        stepc_schedule schedule;
        double rates[7];
    } cases[] = {
        {{STEPC_SCHEDULE_CONSTANT, 0, 0, 0}, {4, 4, 4, 4, 4, 4, 4}},
        {{STEPC_SCHEDULE_CONSTANT, 4, 0, 0}, {1, 2, 3, 4, 4, 4, 4}},
        {{STEPC_SCHEDULE_COSINE, 0, 3, 0}, {4, 3, 1, 0, 0, 0, 0}},
        {{STEPC_SCHEDULE_COSINE, 2, 5, 2}, {2, 4, 4, 3.5, 2.5, 2, 2}},
        {{STEPC_SCHEDULE_COSINE, 4, 4, 0}, {1, 2, 3, 4, 0, 0, 0}}, /* All warm-up. */
    };
    rig *r = *context;
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        rig_restart(r, 0);
        stepc_sgd_options sgd = {
            .update = {.rate = 4, .schedule = cases[i].schedule, .prefix = "最適化"}};
        rig_compile(r, slope_loss(r), stepc_sgd(&sgd));
        for (size_t t = 0; t < STEPC_COUNT(cases[i].rates); t++) {
            expect_near(descend(r, 1), -cases[i].rates[t], 1e-5);
            const double *rate = stepc_step_output(r->step, "最適化.current_rate");
            expect_near(*rate, cases[i].rates[t], 1e-12);
        }
        expect_near(rig_get(r, "最適化.step"), 7, 0);
    }
}

static void test_schedule_lengthens_between_steps(void **context)
{
    rig *r = *context;
    stepc_sgd_options sgd = {.update = {.rate = 4, .schedule = {STEPC_SCHEDULE_COSINE, 0, 1, 0}}};
    rig_compile(r, slope_loss(r), stepc_sgd(&sgd));
    expect_near(descend(r, 1), -4, 1e-6);
    rig_set(r, "optimizer.total_steps", 2);
    expect_near(descend(r, 1), -2, 1e-6);
}

static void test_shared_weight_over_three_adam_steps(void **context)
{
    rig *r = *context;
    stepc_weight_options options = {.no_bias = true, .weight_init = &one};
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 1));
    x = stepc_linear(r->g, "tied", stepc_linear(r->g, "tied", x, 1, options), 1, options);
    stepc_value *loss = stepc_sum(r->g, x, stepc_all_axes(x), false);
    rig_compile(r, loss, stepc_adamw(&(stepc_adamw_options){.update.rate = 0.1}));

    adam expected = {0};
    double weight = 1;
    for (int step = 0; step < 3; step++) {
        rig_run(r, 1, (float[]){3}, NULL);
        weight += adam_change(&expected, 2 * weight * 3, 0.9); /* The loss is 3 w^2. */
        expect_near(rig_get(r, "tied.weight"), weight, 1e-6);
        expect_near(rig_get(r, "optimizer.exp_avg.tied.weight"), expected.mean, 1e-6);
    }
}

static void expect_refused(rig *r, stepc_optimizer optimizer, const char *fragment)
{
    rig_restart(r, 0);
    expect_error(rig_try_compile(r, slope_loss(r), optimizer), &r->err, STEPC_ERR_INPUT, fragment);
}

static void test_bad_options_are_refused(void **context)
{
    rig *r = *context;
    expect_refused(r, stepc_sgd(NULL), "SGD needs options");
    expect_refused(r, stepc_adamw(NULL), "AdamW needs options");
    expect_refused(r, stepc_sgd(&(stepc_sgd_options){.nesterov = true}), "needs a momentum");
    expect_refused(r, stepc_sgd(&(stepc_sgd_options){.update.rate = -1}), "rate must be");
    expect_refused(r, stepc_adamw(&(stepc_adamw_options){.beta2 = 1}), "beta2 must be");
    stepc_sgd_options endless = {.update.schedule.kind = STEPC_SCHEDULE_COSINE};
    expect_refused(r, stepc_sgd(&endless), "needs total_steps");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_EACH_DEVICE(test_rate_and_momentum_change_between_steps),
        RIG_TEST_ON_EACH_DEVICE(test_beta1_changes_between_steps),
        RIG_TEST_ON_EACH_DEVICE(test_bad_hyperparameter_changes_nothing),
        RIG_TEST_ON_EACH_DEVICE(test_schedules),
        RIG_TEST_ON_EACH_DEVICE(test_schedule_lengthens_between_steps),
        RIG_TEST_ON_EACH_DEVICE(test_shared_weight_over_three_adam_steps),
        RIG_TEST(test_bad_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
