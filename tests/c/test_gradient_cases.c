/* Gradients that other systems have got wrong, worked out by arithmetic. Each test runs on both
 * devices, whose name it gets as its state. */

#include <math.h>

#include "stepc/ops.h"
#include "stepc/step.h"
#include "support/test.h"

static const stepc_init ones = {STEPC_INIT_CONSTANT, 1}, noise = {STEPC_INIT_NORMAL, 1};

typedef struct {
    stepc_graph *g;
    stepc_state *state;
    stepc_step *step;
    const char *device;
} fixture;

static int set_up(void **state)
{
    fixture *f = test_calloc(1, sizeof *f);
    *f = (fixture){.g = stepc_graph_create(), .state = stepc_state_create(1), .device = *state};
    *state = f;
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    stepc_step_free(f->step);
    stepc_state_free(f->state);
    stepc_graph_free(f->g);
    test_free(f);
    return 0;
}

/* Outputs each gradient under its parameter's name. */
static void output_gradients(stepc_graph *g, const stepc_trainable *trainables, size_t count,
                             const void *config)
{
    (void)config;
    for (size_t i = 0; i < count; i++)
        stepc_output(g, trainables[i].name, trainables[i].gradient);
}

/* The loss is the sum of y, which becomes the output "y". */
static stepc_status compile_summed(fixture *f, stepc_value *y, stepc_error *err)
{
    stepc_output(f->g, "y", y);
    stepc_step_options options = {.loss = stepc_sum(f->g, y, stepc_all_axes(y), false),
                                  .optimizer.build = output_gradients,
                                  .device = f->device};
    return stepc_compile(f->g, f->state, &options, &f->step, err);
}

static void run(fixture *f, int64_t batch)
{
    stepc_error err;
    expect_ok(stepc_step_run(f->step, batch, NULL, 0, &err), &err);
}

static void run_summed(fixture *f, stepc_value *y)
{
    stepc_error err;
    expect_ok(compile_summed(f, y, &err), &err);
    run(f, 1);
}

/* The parameter "x", holding `values`. */
static stepc_value *given(fixture *f, stepc_shape shape, const float *values)
{
    stepc_value *x = stepc_parameter(f->g, "x", shape, ones);
    size_t bytes = (size_t)stepc_shape_count(shape, 1) * sizeof *values;
    stepc_error err;
    expect_ok(stepc_state_declare(f->state, f->g, &err), &err);
    expect_ok(stepc_state_write(f->state, "x", values, bytes, &err), &err);
    return x;
}

static void expect_within(const fixture *f, const char *name, const float *expected, size_t count,
                          double tolerance)
{
    const float *actual = stepc_step_output(f->step, name);
    assert_non_null(actual);
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(actual[i] - expected[i]) <= tolerance * (1 + fabsf(expected[i]))))
            fail_msg("%s[%zu] is %.9g, not %.9g", name, i, actual[i], expected[i]);
}

/* The first elements of an output. */
#define EXPECT(f, name, ...) \
    expect_within(f, name, (float[]){__VA_ARGS__}, STEPC_COUNT(((float[]){__VA_ARGS__})), 1e-6)

static void test_grouped_1d_convolution_is_separate_convolutions(void **state)
{
    enum {
        CHANNELS = 8,
        GROUP = 2,
        TAPS = 3,
        LENGTH = 6
    };
    fixture *f = *state;
    stepc_value *x = stepc_parameter(f->g, "x", STEPC_SHAPE(1, CHANNELS, 1, LENGTH), noise);
    stepc_value *w = stepc_parameter(f->g, "w", STEPC_SHAPE(CHANNELS, GROUP, 1, TAPS), noise);
    stepc_value *y = stepc_conv2d(f->g, x, w, (stepc_conv_options){.groups = CHANNELS / GROUP});
    run_summed(f, stepc_mul(f->g, y,
                            stepc_variable(f->g, "dy", STEPC_ROLE_BUFFER, STEPC_F32,
                                           stepc_shape_of(y), noise)));

    const float *xs = stepc_state_find(f->state, "x")->data;
    const float *ws = stepc_state_find(f->state, "w")->data;
    const float *dy = stepc_state_find(f->state, "dy")->data;
    float dx[CHANNELS * LENGTH] = {0}, dw[CHANNELS * GROUP * TAPS] = {0};
    for (size_t weight = 0; weight < STEPC_COUNT(dw); weight++) {
        size_t filter = weight / TAPS / GROUP, positions = LENGTH - TAPS + 1;
        size_t channel = filter / GROUP * GROUP + weight / TAPS % GROUP;
        for (size_t position = 0; position < positions; position++) {
            size_t input = channel * LENGTH + position + weight % TAPS;
            dx[input] += dy[filter * positions + position] * ws[weight];
            dw[weight] += dy[filter * positions + position] * xs[input];
        }
    }
    expect_within(f, "x", dx, STEPC_COUNT(dx), 1e-5);
    expect_within(f, "w", dw, STEPC_COUNT(dw), 1e-5);
}

static void test_strided_input_gradient_leaves_unread_pixels_zero(void **state)
{
    fixture *f = *state;
    stepc_value *x = stepc_parameter(f->g, "x", STEPC_SHAPE(1, 2, 11, 11), ones);
    stepc_value *w = stepc_parameter(f->g, "w", STEPC_SHAPE(3, 2, 5, 5), ones);
    stepc_conv_options options = {.stride = {3, 3}, .padding = {1, 1}};
    run_summed(f, stepc_conv2d(f->g, x, w, options));
    EXPECT(f, "x", 3, 3, 6, 6, 3, 6, 6, 3, 3, 3, 0);
}

static void test_average_pool_divides_a_cut_window_by_what_is_left(void **state)
{
    fixture *f = *state;
    stepc_value *x = stepc_parameter(f->g, "x", STEPC_SHAPE(1, 1, 1, 4), noise);
    stepc_pooling_options options = {.window = {1, 3}, .stride = {1, 2}, .ceil_mode = true};
    run_summed(f, stepc_avg_pool2d(f->g, x, options));
    EXPECT(f, "x", 1.0f / 3, 1.0f / 3, 5.0f / 6, 0.5f);
}

static void test_overlapping_max_pool_windows_add(void **state)
{
    fixture *f = *state;
    stepc_value *x = given(f, STEPC_SHAPE(1, 1, 1, 3), (float[]){0, 5, 0});
    stepc_pooling_options options = {.window = {1, 2}, .stride = {1, 1}};
    run_summed(f, stepc_max_pool2d(f->g, x, options));
    EXPECT(f, "x", 0, 2, 0);
}

static void test_max_pool_tie_goes_to_the_first_in_reading_order(void **state)
{
    fixture *f = *state;
    stepc_value *x = given(f, STEPC_SHAPE(1, 1, 2, 2), (float[]){0, 1, 1, 0});
    run_summed(f, stepc_max_pool2d(f->g, x, (stepc_pooling_options){.window = {2, 2}}));
    EXPECT(f, "x", 0, 1, 0, 0);
}

static void test_max_pool_tie_ignores_the_memory_layout(void **state)
{
    static float by_column[] = {0, 1, 1, 0};
    fixture *f = *state;
    stepc_value *x = given(f, STEPC_SHAPE(1, 1, 2, 2), by_column);
    stepc_error err;
    expect_ok(stepc_state_bind(f->state, "x", by_column, (int64_t[]){4, 4, 1, 2}, &err), &err);
    run_summed(f, stepc_max_pool2d(f->g, x, (stepc_pooling_options){.window = {2, 2}}));
    EXPECT(f, "x", 0, 1, 0, 0);
}

static void test_softplus_of_100_does_not_overflow(void **state)
{
    fixture *f = *state;
    run_summed(f, stepc_softplus(f->g, given(f, STEPC_SHAPE(1), (float[]){100})));
    EXPECT(f, "y", 100);
    EXPECT(f, "x", 1);
}

static void test_batch_norm_survives_a_large_mean(void **state)
{
    enum {
        COUNT = 4096
    };
    fixture *f = *state;
    float values[COUNT], expected[COUNT];
    for (int i = 0; i < COUNT; i++) {
        expected[i] = i % 2 ? 1 : -1;
        values[i] = 10000 + expected[i];
    }
    stepc_value *x = given(f, STEPC_SHAPE(4, 1, 32, 32), values);
    run_summed(f, stepc_normalize(f->g, x, STEPC_AXES(0, 2, 3), 1e-5));
    expect_within(f, "y", expected, COUNT, 5e-4);
}

static void test_parameters_that_the_loss_does_not_reach_are_all_named(void **state)
{
    fixture *f = *state;
    stepc_value *y = stepc_parameter(f->g, "used", STEPC_SHAPE(3), ones);
    stepc_parameter(f->g, "forgotten", STEPC_SHAPE(3), ones);
    stepc_value *stopped = stepc_parameter(f->g, "détaché", STEPC_SHAPE(3), ones);
    stepc_value *compared = stepc_parameter(f->g, "しきい値", STEPC_SHAPE(3), ones);
    y = stepc_where(f->g, stepc_less(f->g, y, compared), y, stepc_detach(f->g, stopped));

    stepc_error err;
    stepc_status status = compile_summed(f, y, &err);
    expect_error(status, &err, STEPC_ERR_MISSING_GRADIENT, "forgotten");
    expect_error(status, &err, STEPC_ERR_MISSING_GRADIENT, "détaché");
    expect_error(status, &err, STEPC_ERR_MISSING_GRADIENT, "しきい値");
}

static void test_gradient_of_zero_is_not_a_missing_one(void **state)
{
    fixture *f = *state;
    stepc_value *x = stepc_parameter(f->g, "x", STEPC_SHAPE(2), ones);
    run_summed(f, stepc_mul(f->g, x, stepc_constant(f->g, 0)));
    EXPECT(f, "x", 0, 0);
}

/* ConvNeXt's pattern: a depthwise convolution, then a linear layer on [B*56*56, C] and back. */
static void test_gradient_passes_a_reshape_of_the_batch(void **state)
{
    enum {
        SIDE = 56,
        PIXELS = SIDE * SIDE,
        C = 4
    };
    fixture *f = *state;
    stepc_graph *g = f->g;
    stepc_shape image = STEPC_SHAPE(STEPC_BATCH, C, SIDE, SIDE);
    stepc_value *depthwise = stepc_parameter(g, "depthwise", STEPC_SHAPE(C, 1, 1, 1), ones);
    stepc_value *x = stepc_broadcast(g, stepc_constant(g, 2), image);
    x = stepc_conv2d(g, x, depthwise, (stepc_conv_options){.groups = C});
    x = stepc_permute(g, x, STEPC_AXES(0, 2, 3, 1));
    x = stepc_reshape(g, x, STEPC_SHAPE(PIXELS * STEPC_BATCH, C));
    x = stepc_matmul(g, x, stepc_parameter(g, "linear", STEPC_SHAPE(C, C), ones));
    stepc_error err;
    x = stepc_reshape(g, x, STEPC_SHAPE(STEPC_BATCH, SIDE, SIDE, C));
    expect_ok(compile_summed(f, x, &err), &err);

    for (int batch = 1; batch <= 5; batch += 4) {
        run(f, batch);
        float total = (float)(2 * PIXELS * batch);
        EXPECT(f, "depthwise", C * total, C * total, C * total, C * total);
        EXPECT(f, "linear", total, total, total, total);
    }
}

#define CASE(test) cmocka_unit_test_prestate_setup_teardown(test, set_up, tear_down, device)

static int run_cases(char *device)
{
    const struct CMUnitTest tests[] = {
        CASE(test_grouped_1d_convolution_is_separate_convolutions),
        CASE(test_strided_input_gradient_leaves_unread_pixels_zero),
        CASE(test_average_pool_divides_a_cut_window_by_what_is_left),
        CASE(test_overlapping_max_pool_windows_add),
        CASE(test_max_pool_tie_goes_to_the_first_in_reading_order),
        CASE(test_max_pool_tie_ignores_the_memory_layout),
        CASE(test_softplus_of_100_does_not_overflow),
        CASE(test_batch_norm_survives_a_large_mean),
        CASE(test_parameters_that_the_loss_does_not_reach_are_all_named),
        CASE(test_gradient_of_zero_is_not_a_missing_one),
        CASE(test_gradient_passes_a_reshape_of_the_batch),
    };
    return cmocka_run_group_tests_name(device, tests, NULL, NULL);
}

int main(void)
{
    int failures = run_cases("reference");
    return failures + run_cases("cpu");
}
