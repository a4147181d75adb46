/* What a binding needs to train a model that lives elsewhere: variables in its memory, parameters
 * that the loss does not use, and a step that gives its memory back. */
#include "support/rig.h"

static stepc_value *parameter(rig *r, const char *name)
{
    return stepc_parameter(r->g, name, STEPC_SCALAR, (stepc_init){STEPC_INIT_CONSTANT, 2});
}

static stepc_tensor matrix(float *data, int64_t row_stride, int64_t column_stride)
{
    return (stepc_tensor){.name = "w",
                          .role = STEPC_ROLE_PARAMETER,
                          .dtype = STEPC_F32,
                          .rank = 2,
                          .sizes = {2, 3},
                          .strides = {row_stride, column_stride},
                          .data = data};
}

static stepc_status attach(rig *r, stepc_tensor tensor)
{
    return stepc_state_attach(r->state, &tensor, &r->err);
}

/* The loss is the sum of w * x, so SGD at rate 1 subtracts x. */
static void compile_descent(rig *r)
{
    stepc_shape shape = STEPC_SHAPE(2, 3);
    stepc_value *w = stepc_parameter(r->g, "w", shape, (stepc_init){STEPC_INIT_CONSTANT, 99});
    stepc_value *product = stepc_mul(r->g, w, stepc_input(r->g, "x", STEPC_F32, shape));
    rig_compile(r, stepc_sum(r->g, product, STEPC_AXES(0, 1), false),
                stepc_sgd(&(stepc_sgd_options){.update.rate = 1}));
}

static const float X[] = {1, 2, 3, 4, 5, 6};

static void attached_memory_is_trained_in_its_own_order(void **context)
{
    rig *r = *context;
    float first[] = {10, 40, 20, 50, 30, 60}, second[6] = {0};
    expect_ok(attach(r, matrix(first, 1, 2)), &r->err);
    compile_descent(r);
    rig_run(r, 1, X, NULL);
    expect_ok(attach(r, matrix(second, 1, 2)), &r->err);
    rig_run(r, 1, X, NULL);
    expect_all_near(first, (double[]){9, 36, 18, 45, 27, 54}, 6, 0);
    expect_all_near(second, (double[]){-1, -4, -2, -5, -3, -6}, 6, 0);

    expect_ok(attach(r, matrix(second, 3, 1)), &r->err);
    expect_error(rig_try_run(r, 1, X, NULL), &r->err, STEPC_ERR_INPUT, "other strides");
}

static void compiling_keeps_an_attached_hyperparameter(void **context)
{
    rig *r = *context;
    for (int was_declared = 0; was_declared < 2; was_declared++) {
        rig_restart(r, 0);
        if (was_declared)
            stepc_hyperparameter(r->g, "optimizer.rate", 0.25);
        expect_ok(stepc_state_declare(r->state, r->g, &r->err), &r->err);
        stepc_graph_free(r->g);
        r->g = stepc_graph_create();

        double rate = 0.5;
        stepc_tensor tensor = {.name = "optimizer.rate",
                               .role = STEPC_ROLE_HYPERPARAMETER,
                               .dtype = STEPC_F64,
                               .data = &rate};
        expect_ok(attach(r, tensor), &r->err);
        compile_descent(r);
        rig_run(r, 1, X, NULL);
        expect_near(rate, 0.5, 0);
        expect_all_near(rig_data(r, "w"), (double[]){98.5, 98}, 2, 0);
    }
}

static void a_refused_tensor_leaves_the_state_alone(void **context)
{
    rig *r = *context;
    float memory[7] = {0};
    stepc_tensor good = matrix(memory, 3, 1), bad[8];
    for (size_t i = 0; i < STEPC_COUNT(bad); i++)
        bad[i] = good;
    bad[0].name = NULL;
    bad[1].role = (stepc_role)0;
    bad[2].rank = STEPC_MAX_RANK + 1;
    bad[3].sizes[0] = 0;
    bad[4].sizes[0] = STEPC_BATCH;
    bad[5].sizes[0] = INT64_MAX;
    bad[6].data = NULL;
    bad[7].data = (char *)memory + 1;
    for (size_t i = 0; i < STEPC_COUNT(bad); i++)
        assert_int_equal(attach(r, bad[i]), STEPC_ERR_INPUT);
    const int64_t strides[][2] = {{0, 0}, {4, 1}, {1, 1}, {-3, 1}, {3, -1}, {INT64_MAX, INT64_MIN}};
    for (size_t i = 0; i < STEPC_COUNT(strides); i++)
        expect_error(attach(r, matrix(memory, strides[i][0], strides[i][1])), &r->err,
                     STEPC_ERR_UNSUPPORTED, "leave gaps or overlap");
    assert_int_equal(stepc_state_count(r->state), 0);

    expect_ok(attach(r, good), &r->err);
    stepc_tensor narrower = matrix(memory + 1, 2, 1);
    narrower.sizes[1] = 2;
    expect_error(attach(r, narrower), &r->err, STEPC_ERR_SHAPE, "another type or shape");
    assert_ptr_equal(rig_data(r, "w"), memory);
}

/* Weight decay would move an unused parameter if it were given a gradient of zero. */
static void unused_parameters_are_found_and_left_alone(void **context)
{
    static const char *const names[] = {"used",     "floored", "detached",
                                        "compared", "rounded", "idle"};
    static const bool is_used[STEPC_COUNT(names)] = {true, true};
    rig *r = *context;
    stepc_graph *g = r->g;
    stepc_value *p[STEPC_COUNT(names)];
    for (size_t i = 0; i < STEPC_COUNT(names); i++)
        p[i] = parameter(r, names[i]);
    stepc_value *loss = stepc_add(g, p[0], stepc_floor(g, p[1]));
    loss = stepc_add(g, loss, stepc_detach(g, p[2]));
    loss = stepc_where(g, stepc_less(g, p[3], loss), loss, stepc_cast(g, p[4], STEPC_I64));

    bool reached[STEPC_COUNT(names)];
    expect_ok(stepc_find_reached(g, loss, p, STEPC_COUNT(p), reached, &r->err), &r->err);
    assert_memory_equal(reached, is_used, sizeof is_used);

    stepc_sgd_options sgd = {.update = {.rate = 1, .weight_decay = 0.25}};
    expect_error(rig_try_compile(r, loss, stepc_sgd(&sgd)), &r->err, STEPC_ERR_MISSING_GRADIENT,
                 "reaches 'detached', 'compared', 'rounded', 'idle':");
    stepc_step_options options = {
        .loss = loss, .optimizer = stepc_sgd(&sgd), .device = r->device, .allow_unused = true};
    expect_ok(stepc_compile(g, r->state, &options, &r->step, &r->err), &r->err);
    rig_run(r, 1, NULL, NULL);
    static const double expected[] = {0.5, 1.5, 2, 2, 2, 2};
    for (size_t i = 0; i < STEPC_COUNT(names); i++)
        expect_near(rig_get(r, names[i]), expected[i], 0);
}

static void a_loss_must_reach_some_parameter(void **context)
{
    rig *r = *context;
    stepc_step_options options = {.loss = stepc_detach(r->g, parameter(r, "w")),
                                  .optimizer = stepc_gradient_outputs(),
                                  .device = r->device,
                                  .allow_unused = true};
    expect_error(stepc_compile(r->g, r->state, &options, &r->step, &r->err), &r->err,
                 STEPC_ERR_MISSING_GRADIENT, "no parameter to train");
}

static void finding_what_is_reached_needs_values_of_the_graph(void **context)
{
    rig *r = *context;
    stepc_graph *other = stepc_graph_create();
    stepc_value *own = parameter(r, "w"), *foreign = stepc_constant(other, 1);
    bool reached;
    expect_error(stepc_find_reached(r->g, own, &foreign, 1, &reached, &r->err), &r->err,
                 STEPC_ERR_INPUT, "another graph");
    expect_error(stepc_find_reached(r->g, NULL, &own, 1, &reached, &r->err), &r->err,
                 STEPC_ERR_INPUT, "NULL");
    expect_error(stepc_find_reached(r->g, own, NULL, 1, &reached, &r->err), &r->err,
                 STEPC_ERR_INPUT, "NULL");
    stepc_graph_free(other);
}

static void a_step_runs_again_after_releasing_its_memory(void **context)
{
    rig *r = *context;
    compile_descent(r);
    stepc_step_release_memory(r->step);
    rig_run(r, 1, X, NULL);
    expect_near(stepc_step_loss(r->step), 99 * 21, 0);
    stepc_step_release_memory(r->step);
    stepc_step_release_memory(NULL);
    assert_null(stepc_step_output(r->step, "optimizer.current_rate"));
    rig_run(r, 1, X, NULL);
    expect_all_near(rig_data(r, "w"), (double[]){97, 95, 93, 91, 89, 87}, 6, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_EACH_DEVICE(attached_memory_is_trained_in_its_own_order),
        RIG_TEST(compiling_keeps_an_attached_hyperparameter),
        RIG_TEST(a_refused_tensor_leaves_the_state_alone),
        RIG_TEST_ON_EACH_DEVICE(unused_parameters_are_found_and_left_alone),
        RIG_TEST(a_loss_must_reach_some_parameter),
        RIG_TEST(finding_what_is_reached_needs_values_of_the_graph),
        RIG_TEST_ON_EACH_DEVICE(a_step_runs_again_after_releasing_its_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
