/* Layers and losses against arithmetic. tests/python compares them with PyTorch. */
#include <math.h>
#include <string.h>

#include "support/rig.h"

static const stepc_weight_options usual = {0};
static const stepc_batch_norm_options training = {.training = true};
static const stepc_sgd_options unit_rate = {.update.rate = 1};

static stepc_value *rows(rig *r, int64_t width)
{
    return stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, width));
}

static stepc_value *labels(rig *r)
{
    return stepc_input(r->g, "labels", STEPC_I64, STEPC_SHAPE(STEPC_BATCH));
}

static void expect_output(const rig *r, const double *expected, size_t count, double tolerance)
{
    expect_all_near(stepc_step_output(r->step, "y"), expected, count, tolerance);
}

static void test_linear_of_a_vector(void **context)
{
    rig *r = *context;
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(3));
    rig_compile_output(r, stepc_linear(r->g, "fc", x, 2, usual));
    memcpy(rig_data(r, "fc.weight"), (float[]){1, 2, 3, 4, 5, 6}, 6 * sizeof(float));
    memcpy(rig_data(r, "fc.bias"), (float[]){10, 20}, 2 * sizeof(float));
    rig_run(r, 1, (float[]){1, 0, -1}, NULL);
    expect_output(r, (double[]){8, 18}, 2, 0);
}

static void test_batch_norm_far_from_zero(void **context)
{
    rig *r = *context;
    rig_compile_output(r, stepc_batch_norm(r->g, "bn", rows(r, 1), training));
    float x[64];
    double expected[64];
    for (int i = 0; i < 64; i++) {
        x[i] = i % 2 ? 10001 : 9999;
        expected[i] = i % 2 ? 1 : -1;
    }
    rig_run(r, 64, x, NULL);
    expect_output(r, expected, 64, 1e-3);
}

static void test_running_statistics_serve_evaluation(void **context)
{
    rig *r = *context;
    rig_compile_output(r, stepc_batch_norm(r->g, "bn", rows(r, 1), training));
    rig_run(r, 4, (float[]){0, 2, 4, 6}, NULL);
    double mean = 0.1 * 3, variance = 0.9 + 0.1 * 20 / 3;

    stepc_graph_free(r->g);
    r->g = stepc_graph_create();
    rig_compile_output(r, stepc_batch_norm(r->g, "bn", rows(r, 1), (stepc_batch_norm_options){0}));
    rig_run(r, 1, (float[]){5}, NULL);
    expect_output(r, (double[]){(5 - mean) / sqrt(variance + 1e-5)}, 1, 1e-6);
    expect_near(rig_get(r, "bn.running_mean"), mean, 1e-6);
    expect_near(rig_get(r, "bn.running_var"), variance, 1e-6);
    expect_near(rig_get(r, "bn.num_batches_tracked"), 1, 0);
}

static void test_batch_norm_of_one_sample_names_the_layer(void **context)
{
    rig *r = *context;
    stepc_push_scope(r->g, "首");
    rig_compile_output(r, stepc_batch_norm(r->g, "norme_é", rows(r, 2), training));
    assert_int_equal(stepc_step_report(r->step)->minimum_batch, 2);
    expect_error(rig_try_run(r, 1, (float[]){1, 2}, NULL), &r->err, STEPC_ERR_SHAPE, "首.norme_é");
    expect_near(rig_get(r, "首.norme_é.num_batches_tracked"), 0, 0);
}

static void test_batch_norm_of_one_image(void **context)
{
    rig *r = *context;
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 1, 1, 2));
    rig_compile_output(r, stepc_batch_norm(r->g, "bn", x, training));
    rig_run(r, 1, (float[]){3, 5}, NULL);
    expect_output(r, (double[]){-1, 1}, 2, 1e-4);
}

enum {
    MASKS = 5,
    MASK_SIZE = 512
};

static void draw_masks(rig *r, uint64_t seed, float masks[MASKS][MASK_SIZE])
{
    float ones[MASK_SIZE];
    for (int i = 0; i < MASK_SIZE; i++)
        ones[i] = 1;
    rig_restart(r, seed);
    rig_compile_output(r, stepc_dropout(r->g, rows(r, MASK_SIZE / 4), 0.5));
    for (int step = 0; step < MASKS; step++) {
        rig_run(r, 4, ones, NULL);
        memcpy(masks[step], stepc_step_output(r->step, "y"), sizeof masks[step]);
    }
}

static void test_dropout_masks_follow_the_seed(void **context)
{
    float first[MASKS][MASK_SIZE], again[MASKS][MASK_SIZE], other[MASKS][MASK_SIZE];
    draw_masks(*context, 7, first);
    draw_masks(*context, 7, again);
    draw_masks(*context, 8, other);
    assert_memory_equal(first, again, sizeof first);
    assert_memory_not_equal(first, other, sizeof first);
    for (int step = 0; step < MASKS; step++) {
        for (int earlier = 0; earlier < step; earlier++)
            assert_memory_not_equal(first[step], first[earlier], sizeof first[step]);
        double sum = 0;
        for (int i = 0; i < MASK_SIZE; i++) {
            assert_true(first[step][i] == 0 || first[step][i] == 2);
            sum += first[step][i];
        }
        expect_near(sum / MASK_SIZE, 1, 4 / sqrt(MASK_SIZE)); /* Four standard errors. */
    }
}

static void test_drop_path_drops_whole_samples(void **context)
{
    rig *r = *context;
    float x[400][2];
    for (int i = 0; i < 400; i++)
        x[i][0] = x[i][1] = 3;
    rig_compile_output(r, stepc_drop_path(r->g, rows(r, 2), 0.25));
    rig_run(r, 400, x, NULL);
    const float *y = stepc_step_output(r->step, "y");
    int dropped = 0;
    for (int i = 0; i < 400; i++) {
        dropped += y[2 * i] == 0;
        expect_near(y[2 * i + 1], y[2 * i] == 0 ? 0 : 4, 1e-6);
    }
    assert_in_range(dropped, 65, 135); /* Four standard deviations around 100. */
}

static void test_cross_entropy_ignores_impossible_classes(void **context)
{
    rig *r = *context;
    stepc_value *shift = stepc_parameter(r->g, "shift", STEPC_SHAPE(3), (stepc_init){0});
    stepc_value *logits = stepc_add(r->g, rows(r, 3), shift);
    rig_compile(r, stepc_cross_entropy(r->g, logits, labels(r), 0), stepc_sgd(&unit_rate));
    rig_run(r, 1, (float[]){100, -INFINITY, 100}, (int64_t[]){2});
    expect_near(stepc_step_loss(r->step), log(2), 1e-6);
    expect_all_near(rig_data(r, "shift"), (double[]){-0.5, 0, 0.5}, 3, 1e-6);
}

static void test_bad_label_changes_nothing(void **context)
{
    rig *r = *context;
    stepc_value *logits = stepc_batch_norm(r->g, "bn", rows(r, 17), training);
    rig_compile(r, stepc_cross_entropy(r->g, logits, labels(r), 0.1), stepc_sgd(&unit_rate));
    float x[4 * 17] = {1, 2, 3};

    expect_error(rig_try_run(r, 4, x, (int64_t[]){0, 16, 5, 17}), &r->err, STEPC_ERR_INPUT,
                 "a label is not a class index from 0 to 16");
    assert_non_null(strstr(r->err.message, "17"));
    assert_non_null(strstr(r->err.message, "3"));
    expect_error(rig_try_run(r, 4, x, (int64_t[]){0, -9, 0, 0}), &r->err, STEPC_ERR_INPUT, "-9");
    expect_all_near(rig_data(r, "bn.bias"), (double[17]){0}, 17, 0);
    expect_all_near(rig_data(r, "bn.running_mean"), (double[17]){0}, 17, 0);
    expect_near(rig_get(r, "bn.num_batches_tracked") + rig_get(r, "optimizer.step"), 0, 0);

    rig_run(r, 4, x, (int64_t[]){0, 16, 5, 1});
    expect_near(rig_get(r, "optimizer.step"), 1, 0);
}

static void test_nt_xent(void **context)
{
    static const struct {
        int64_t images;
        float projections[8];
        double loss, accuracy;
    } cases[] = {
        {2, {1, 0, 0, 1, 1, 0, 0, 1}, 0.2395, 1}, /* log(1 + 2 / e^2) */
        {2, {3, 0, 0, 1, 0, 9, 1, 0}, 2.2395, 0}, /* Each is like the wrong one: log(2 + e^2). */
        {2, {1, 1, 1, 1, 1, 1, 1, 1}, 1.0986, 0}, /* Collapsed: log(3). */
        {2, {0}, 1.0986, 0},
        {1, {1, 0, 0, 1}, 0, 1}, /* There is no other choice. */
    };
    rig *r = *context;
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(2 * STEPC_BATCH, 2));
    stepc_value *w =
        stepc_parameter(r->g, "w", STEPC_SHAPE(2), (stepc_init){STEPC_INIT_CONSTANT, 1});
    stepc_contrast contrast = stepc_nt_xent(r->g, stepc_mul(r->g, x, w), 0.5);
    stepc_output(r->g, "y", contrast.accuracy);
    rig_compile(r, contrast.loss, stepc_gradient_outputs());
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        rig_run(r, cases[i].images, cases[i].projections, NULL);
        expect_near(stepc_step_loss(r->step), cases[i].loss, 5e-5);
        expect_output(r, &cases[i].accuracy, 1, 0);
        /* Scaling an axis changes none of these cosines. */
        expect_all_near(stepc_step_output(r->step, "gradient.w"), (double[2]){0}, 2, 1e-6);
    }
}

static void test_layers_refuse_bad_arguments(void **context)
{
    rig *r = *context;
    stepc_linear(r->g, NULL, rows(r, 2), 2, usual);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "needs a name");
    stepc_linear(r->g, "слой", rows(r, 2), 0, usual);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "слой");
    stepc_layer_norm(r->g, "norm", rows(r, 2), 0, 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "depends on the batch");
    stepc_layer_norm(r->g, "norm", rows(r, 2), 40, 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "no axis 40");
    stepc_convolution(r->g, "conv", rows(r, 6), 4, (stepc_convolution_options){.conv.groups = 4});
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "6 channels do not make 4 groups");
    stepc_convolution(r->g, "conv", rows(r, 6), 4, (stepc_convolution_options){.kernel = {3}});
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "the kernel is 3x0");
    stepc_batch_norm(r->g, "bn", rows(r, 2), (stepc_batch_norm_options){.momentum = 2});
    rig_expect_refusal(r, STEPC_ERR_INPUT, "momentum");
    stepc_batch_norm(r->g, "bn", stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(1, 2)), training);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "more than one value");
    stepc_batch_norm(r->g, "bn", stepc_constant(r->g, 1), training);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "no axis 1");
    stepc_scaled_std_options scaled = {
        .convolution = {.kernel = {3, 3}, .conv.padding = {1, 1}, .same_padding = true}};
    stepc_shape images = STEPC_SHAPE(STEPC_BATCH, 2, 4, 4);
    stepc_scaled_std_convolution(r->g, "conv", stepc_input(r->g, "x", STEPC_F32, images), 4,
                                 scaled);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "same_padding or a padding, not both");
    scaled.epsilon = -1;
    stepc_scaled_std_convolution(r->g, "conv", rows(r, 6), 4, scaled);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "conv: weight standardisation needs");
    stepc_projection_head(r->g, "head", labels(r), (stepc_projection_options){0});
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "head: a projection head needs features [N, F]");
    stepc_dropout(r->g, rows(r, 2), NAN);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "from 0 to 1");
}

static void test_losses_refuse_bad_arguments(void **context)
{
    rig *r = *context;
    stepc_cross_entropy(r->g, rows(r, 2), labels(r), 1.5);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "smoothing");
    stepc_cross_entropy(r->g, rows(r, 2), stepc_cast(r->g, labels(r), STEPC_F32), 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "int64 labels");
    stepc_cross_entropy(r->g, rows(r, 2), stepc_input(r->g, "y", STEPC_I64, STEPC_SHAPE(1)), 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "one label for each row");
    stepc_mean_squared_error(r->g, rows(r, 1), labels(r));
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "2 axes, the target 1");
    stepc_nt_xent(r->g, rows(r, 2), 0.5);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "two views joined along the batch");
    stepc_nt_xent(r->g, stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(2 * STEPC_BATCH, 2)), 0);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "temperature");
}

static void test_models_refuse_bad_arguments(void **context)
{
    rig *r = *context;
    stepc_shape shape = STEPC_SHAPE(STEPC_BATCH, 3, 8, 8);
    stepc_model_options options = {.classes = 2};
    assert_null(stepc_model_find("resnet19", &r->err));
    expect_error(r->err.status, &r->err, STEPC_ERR_INPUT, "'resnet19'; the built-in ones are res");
    stepc_model(r->g, NULL, rows(r, 2), options);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "convnext_xlarge");
    stepc_model(r->g, "resnet8", rows(r, 2), options);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "needs images");
    stepc_model(r->g, "convnext_atto", stepc_input(r->g, "x", STEPC_F32, shape), options);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "stages.2.downsample");
    options.drop_path = -0.1;
    stepc_model(r->g, "resnet8", stepc_input(r->g, "x", STEPC_F32, shape), options);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "drop path rate");
}

static void test_models_pass_through_a_failed_graph(void **context)
{
    rig *r = *context;
    for (size_t i = 0; i < stepc_model_count(); i++) {
        stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 3, 32, 32));
        stepc_graph_fail(r->g, STEPC_ERR_IO, "the first error");
        stepc_model_options options = {.classes = 2, .training = true, .drop_path = 0.1};
        assert_null(stepc_model(r->g, stepc_model_at(i)->name, x, options));
        assert_null(stepc_model(NULL, stepc_model_at(i)->name, x, options));
        rig_expect_refusal(r, STEPC_ERR_IO, "the first error");
    }
    assert_null(stepc_model_at(stepc_model_count()));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_EACH_DEVICE(test_linear_of_a_vector),
        RIG_TEST_ON_EACH_DEVICE(test_batch_norm_far_from_zero),
        RIG_TEST_ON_EACH_DEVICE(test_running_statistics_serve_evaluation),
        RIG_TEST_ON_EACH_DEVICE(test_batch_norm_of_one_sample_names_the_layer),
        RIG_TEST_ON_EACH_DEVICE(test_batch_norm_of_one_image),
        RIG_TEST_ON_EACH_DEVICE(test_dropout_masks_follow_the_seed),
        RIG_TEST_ON_EACH_DEVICE(test_drop_path_drops_whole_samples),
        RIG_TEST_ON_EACH_DEVICE(test_cross_entropy_ignores_impossible_classes),
        RIG_TEST_ON_EACH_DEVICE(test_bad_label_changes_nothing),
        RIG_TEST_ON_EACH_DEVICE(test_nt_xent),
        RIG_TEST(test_layers_refuse_bad_arguments),
        RIG_TEST(test_losses_refuse_bad_arguments),
        RIG_TEST(test_models_refuse_bad_arguments),
        RIG_TEST(test_models_pass_through_a_failed_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
