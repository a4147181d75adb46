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
    static const int64_t milestones[] = {5, 3, 5}; /* In any order, and twice counts twice. */
    static const struct {
        stepc_schedule schedule;
        double rates[7];
    } cases[] = {
        {{.kind = STEPC_SCHEDULE_CONSTANT}, {4, 4, 4, 4, 4, 4, 4}},
        {{.warmup_steps = 4}, {1, 2, 3, 4, 4, 4, 4}},
        {{STEPC_SCHEDULE_COSINE, .total_steps = 3}, {4, 3, 1, 0, 0, 0, 0}},
        {{STEPC_SCHEDULE_COSINE, 2, 5, .final_rate = 2}, {2, 4, 4, 3.5, 2.5, 2, 2}},
        {{STEPC_SCHEDULE_COSINE, 4, .total_steps = 4}, {1, 2, 3, 4, 0, 0, 0}}, /* All warm-up. */
        {{STEPC_SCHEDULE_STEP, .decay_steps = 3}, {4, 4, 4, 0.4, 0.4, 0.4, 0.04}},
        {{STEPC_SCHEDULE_STEP, 4, .decay_rate = 0.5, .decay_steps = 2}, {1, 2, 3, 4, 1, 1, 0.5}},
        {{STEPC_SCHEDULE_MULTISTEP, 2, .decay_rate = 0.5, .milestones = milestones, 3},
         {2, 4, 4, 2, 2, 0.5, 0.5}},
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
    stepc_sgd_options sgd = {
        .update = {.rate = 4, .schedule = {STEPC_SCHEDULE_COSINE, .total_steps = 1}}};
    rig_compile(r, slope_loss(r), stepc_sgd(&sgd));
    expect_near(descend(r, 1), -4, 1e-6);
    rig_set(r, "optimizer.total_steps", 2);
    expect_near(descend(r, 1), -2, 1e-6);
}

static void test_drops_move_between_steps(void **context)
{
    rig *r = *context;
    stepc_schedule schedule = {STEPC_SCHEDULE_STEP, .decay_rate = 0.5, .decay_steps = 100};
    rig_compile(r, slope_loss(r),
                stepc_sgd(&(stepc_sgd_options){.update = {.rate = 4, .schedule = schedule}}));
    expect_near(descend(r, 1), -4, 0);
    rig_set(r, "optimizer.decay_steps", 0);
    expect_error(rig_try_run(r, 1, (float[]){1}, NULL), &r->err, STEPC_ERR_INPUT,
                 "decay_steps must be at least 1");
    rig_set(r, "optimizer.decay_steps", 1);
    rig_set(r, "optimizer.decay_rate", 0.25);
    expect_near(descend(r, 1), -1, 1e-6);
}

static void test_rate_of_zero_moves_nothing(void **context)
{
    rig *r = *context;
    stepc_lamb_options lamb = {
        .update.weight_decay = 0.1,
        .variant = {.decoupled_decay = true, .corrected_weight_decay = true}};
    rig_compile(r, slope_loss(r), stepc_lamb(&lamb));
    expect_near(descend(r, 1), 0, 0);
    rig_restart(r, 0);
    stepc_lars_options larc = {.update.weight_decay = 0.1, .trust_clip = true};
    rig_compile(r, slope_loss(r), stepc_lars(&larc));
    expect_near(descend(r, 1), 0, 0);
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
    endless.update.schedule.kind = STEPC_SCHEDULE_STEP;
    expect_refused(r, stepc_sgd(&endless), "needs decay_steps");
    endless.update.schedule.kind = STEPC_SCHEDULE_MULTISTEP;
    expect_refused(r, stepc_sgd(&endless), "needs milestones");
    endless.update.schedule.milestones = (int64_t[]){3, -1};
    endless.update.schedule.milestone_count = 2;
    expect_refused(r, stepc_sgd(&endless), "milestone.1 must be");

    expect_refused(r, stepc_adam(NULL), "Adam needs options");
    expect_refused(r, stepc_sparse_adam(NULL), "SparseAdam needs options");
    expect_refused(r, stepc_adagrad(NULL), "Adagrad needs options");
    expect_refused(r, stepc_lars(NULL), "LARS needs options");
    expect_refused(r, stepc_lamb(NULL), "LAMB needs options");
    stepc_adagrad_options adagrad = {.initial_accumulator_value = -1};
    expect_refused(r, stepc_adagrad(&adagrad), "initial_accumulator_value must be");
    stepc_lars_options lars = {.momentum = 0.9, .dampening = 0.1, .nesterov = true};
    expect_refused(r, stepc_lars(&lars), "no dampening");
    stepc_lamb_options lamb = {.variant.corrected_weight_decay = true};
    expect_refused(r, stepc_lamb(&lamb), "needs decoupled_decay");
    expect_refused(r, stepc_lamb(&(stepc_lamb_options){.max_grad_norm = NAN}),
                   "max_grad_norm must be");
}

/* The sum of the chosen rows of a table [4, 2] of ones. */
static stepc_status try_table(rig *r, stepc_optimizer optimizer, bool is_sparse)
{
    rig_restart(r, 0);
    stepc_value *rows = stepc_input(r->g, "rows", STEPC_I64, STEPC_SHAPE(STEPC_BATCH, 1));
    stepc_value *table = stepc_parameter(r->g, "words", STEPC_SHAPE(4, 2), one);
    stepc_value *loss =
        stepc_sum(r->g, stepc_gather(r->g, table, 0, rows), STEPC_AXES(0, 1), false);
    stepc_step_options options = {.loss = loss,
                                  .optimizer = optimizer,
                                  .device = r->device,
                                  .sparse =
                                      is_sparse ? STEPC_PATTERNS("words") : (stepc_patterns){0}};
    return stepc_compile(r->g, r->state, &options, &r->step, &r->err);
}

static void test_sparse_tables_are_refused_by_name(void **context)
{
    rig *r = *context;
    const struct {
        stepc_optimizer optimizer;
        const char *message;
    } cases[] = {
        {stepc_sgd(&(stepc_sgd_options){.momentum = 0.9}),
         "sgd with momentum cannot update 'words'"},
        {stepc_adam(&(stepc_adam_options){.update.rate = 1}),
         "give it to plain SGD, Adagrad or SparseAdam"},
        {stepc_adamw(&(stepc_adamw_options){.update.weight_decay = 1}), "adamw cannot update"},
        {stepc_lars(&(stepc_lars_options){.update.rate = 1}), "lars cannot update 'words'"},
        {stepc_lamb(&(stepc_lamb_options){.update.rate = 1}), "lamb cannot update 'words'"},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++)
        expect_error(try_table(r, cases[i].optimizer, true), &r->err, STEPC_ERR_UNSUPPORTED,
                     cases[i].message);
    expect_error(try_table(r, stepc_sparse_adam(&(stepc_adam_options){0}), false), &r->err,
                 STEPC_ERR_UNSUPPORTED, "'words', whose gradient is dense");
    stepc_adagrad_options decaying = {.update.weight_decay = 0.1};
    expect_error(try_table(r, stepc_adagrad(&decaying), true), &r->err, STEPC_ERR_INPUT,
                 "weight_decay must be 0 for 'words'");
}

static void test_decay_set_later_leaves_a_sparse_table_alone(void **context)
{
    rig *r = *context;
    const int64_t rows[] = {2, 0, 2};
    expect_ok(try_table(r, stepc_sgd(&(stepc_sgd_options){.update.rate = 1}), true), &r->err);
    rig_set(r, "optimizer.weight_decay", 0.1);
    expect_error(rig_try_run(r, 3, rows, NULL), &r->err, STEPC_ERR_INPUT,
                 "weight_decay must be 0 for 'words'");
    rig_set(r, "optimizer.weight_decay", 0);
    rig_run(r, 3, rows, NULL);
    expect_all_near(rig_data(r, "words"), (double[]){0, 0, 1, 1, -1, -1, 1, 1}, 8, 0);
}

static void test_gradient_outputs_are_dense(void **context)
{
    rig *r = *context;
    expect_ok(try_table(r, stepc_gradient_outputs(), true), &r->err);
    rig_run(r, 3, (int64_t[]){2, 0, 2}, NULL);
    expect_all_near(stepc_step_output(r->step, "gradient.words"),
                    (double[]){1, 1, 0, 0, 2, 2, 0, 0}, 8, 0);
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
        RIG_TEST_ON_EACH_DEVICE(test_drops_move_between_steps),
        RIG_TEST_ON_EACH_DEVICE(test_rate_of_zero_moves_nothing),
        RIG_TEST(test_bad_options_are_refused),
        RIG_TEST(test_sparse_tables_are_refused_by_name),
        RIG_TEST_ON_EACH_DEVICE(test_decay_set_later_leaves_a_sparse_table_alone),
        RIG_TEST_ON_EACH_DEVICE(test_gradient_outputs_are_dense),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
