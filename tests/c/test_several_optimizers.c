/* stepc_several_optimizers: names, errors and memory. tests/python compares it with torch.optim. */
#include "support/rig.h"

enum {
    WIDTH = 4096
};

static const stepc_sgd_options unit_rate = {.update.rate = 1};

/* Each element of each of these starts at 0, and its gradient is the input. */
static stepc_value *build_loss(rig *r)
{
    static const char *const names[] = {"stem.weight", "body.weight", "body.bias", "頭.weight"};
    stepc_value *total = stepc_constant(r->g, 0);
    for (size_t i = 0; i < STEPC_COUNT(names); i++)
        total = stepc_add(r->g, total,
                          stepc_parameter(r->g, names[i], STEPC_SHAPE(WIDTH), (stepc_init){0}));
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SCALAR);
    return stepc_mul(r->g, stepc_sum(r->g, total, STEPC_AXES(0), false), x);
}

static stepc_status try_groups(rig *r, stepc_several_options options)
{
    rig_restart(r, 0);
    return rig_try_compile(r, build_loss(r), stepc_several_optimizers(&options));
}

static double first_of(const rig *r, const char *name)
{
    return *(const float *)rig_data(r, name);
}

static void expect_rate(const rig *r, const char *name, double expected)
{
    const double *rate = stepc_step_output(r->step, name);
    assert_non_null(rate);
    expect_near(*rate, expected, 0);
}

/* A user's optimizer, which knows nothing of groups. */
static void ascend(stepc_graph *g, const stepc_trainable *all, size_t count, const void *config)
{
    stepc_value *rate = stepc_hyperparameter(g, "rate", *(const double *)config);
    for (size_t i = 0; i < count; i++)
        stepc_assign(g, all[i].parameter,
                     stepc_add(g, all[i].parameter, stepc_mul(g, all[i].gradient, rate)));
}

static void test_each_group_has_its_own_variables(void **context)
{
    rig *r = *context;
    stepc_optimizer_group groups[] = {
        {STEPC_PATTERNS("stem.*"), {ascend, &(double){2}}},
        {STEPC_PATTERNS("*.bias", "body.b*"), {ascend, &(double){3}}},
        {STEPC_PATTERNS("頭.*"), stepc_sgd(&unit_rate)},
    };
    expect_ok(try_groups(r, (stepc_several_options){groups, 3, stepc_sgd(&unit_rate)}), &r->err);
    rig_set(r, "optimizer.1.rate", 5);
    rig_set(r, "optimizer.2.rate", 7);
    rig_run(r, 1, (float[]){1}, NULL);
    expect_near(first_of(r, "stem.weight"), 2, 0);
    expect_near(first_of(r, "body.bias"), 5, 0);
    expect_near(first_of(r, "頭.weight"), -7, 0);
    expect_near(first_of(r, "body.weight"), -1, 0);
    expect_rate(r, "optimizer.2.current_rate", 7);
    expect_rate(r, "optimizer.current_rate", 1);

    rig_set(r, "optimizer.rate", -1);
    expect_error(rig_try_run(r, 1, (float[]){1}, NULL), &r->err, STEPC_ERR_INPUT, "rate must be");
    expect_near(first_of(r, "stem.weight"), 2, 0);
    expect_near(rig_get(r, "optimizer.2.step"), 1, 0);
}

static void test_groups_nest(void **context)
{
    rig *r = *context;
    stepc_sgd_options named = {.update = {.rate = 2, .prefix = "biases"}};
    stepc_optimizer_group bias = {STEPC_PATTERNS("*.bias"), stepc_sgd(&named)};
    stepc_several_options body = {&bias, 1, stepc_sgd(&unit_rate)};
    stepc_parameter_group others = {.algorithm = "sgd",
                                    .parameters = (const char *[]){"stem.weight", "頭.weight"},
                                    .parameter_count = 2};
    stepc_optimizer_group groups[] = {
        {STEPC_PATTERNS("body.*"), stepc_several_optimizers(&body)},
        {STEPC_PATTERNS("stem.*", "頭.*"),
         stepc_parameter_groups(&(stepc_group_options){&others, 1})},
    };
    stepc_lamb_options idle = {.update.rate = 9};
    expect_ok(try_groups(r, (stepc_several_options){groups, 2, stepc_lamb(&idle)}), &r->err);
    rig_set(r, "optimizer.1.0.lr", 3);
    rig_run(r, 1, (float[]){1}, NULL);
    expect_near(first_of(r, "body.weight"), -1, 0);
    expect_near(first_of(r, "body.bias"), -2, 0);
    expect_near(first_of(r, "stem.weight"), -3, 0);
    expect_rate(r, "optimizer.0.0.biases.current_rate", 2);
    expect_rate(r, "optimizer.0.current_rate", 1);
    expect_rate(r, "optimizer.current_rate", 9);
}

/* An update that came before another group's check would wait in the arena. */
static void test_all_groups_update_in_place(void **context)
{
    rig *r = *context;
    stepc_optimizer adamw = stepc_adamw(&(stepc_adamw_options){.update.rate = 1});
    rig_compile(r, build_loss(r), adamw);
    rig_run(r, 1, (float[]){1}, NULL);
    int64_t alone = stepc_step_report(r->step)->arena_bytes;

    stepc_optimizer_group group = {STEPC_PATTERNS("*.weight"), adamw};
    expect_ok(try_groups(r, (stepc_several_options){&group, 1, adamw}), &r->err);
    rig_run(r, 1, (float[]){1}, NULL);
    assert_true(stepc_step_report(r->step)->arena_bytes < alone + WIDTH * (int64_t)sizeof(float));
}

static void test_bad_groups_are_refused(void **context)
{
    rig *r = *context;
    stepc_optimizer sgd = stepc_sgd(&unit_rate), none = {0};
    const struct {
        stepc_optimizer_group second;
        stepc_optimizer rest;
        const char *message;
    } cases[] = {
        {{STEPC_PATTERNS("*.bias"), sgd},
         sgd,
         "'body.bias' is in two groups: 0 by 'body.*' and 1 by '*.bias'"},
        {{STEPC_PATTERNS("stem.*", "stem"), sgd}, sgd, "'stem' of group 1 matches no trained"},
        {{STEPC_PATTERNS(NULL), sgd}, sgd, "of group 1 matches no trained"},
        {{STEPC_PATTERNS("stem.*"), sgd}, none, "'頭.weight' is in no group"},
        {{STEPC_PATTERNS("stem.*"), none}, sgd, "group 1 has no optimizer"},
        {{.optimizer = sgd}, sgd, "group 1 has no patterns"},
        {{STEPC_PATTERNS("stem.*"), stepc_lars(NULL)}, sgd, "optimizer.1: LARS needs options"},
        {{STEPC_PATTERNS("stem.*"), sgd}, stepc_parameter_groups(NULL), "cannot have groups"},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_optimizer_group groups[] = {{STEPC_PATTERNS("body.*"), sgd}, cases[i].second};
        expect_error(try_groups(r, (stepc_several_options){groups, 2, cases[i].rest}), &r->err,
                     STEPC_ERR_INPUT, cases[i].message);
    }
    expect_error(try_groups(r, (stepc_several_options){.count = 1}), &r->err, STEPC_ERR_INPUT,
                 "need options");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_EACH_DEVICE(test_each_group_has_its_own_variables),
        RIG_TEST(test_groups_nest),
        RIG_TEST_ON("cpu", test_all_groups_update_in_place),
        RIG_TEST(test_bad_groups_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
