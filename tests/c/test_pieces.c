/* Slices, joins and indexing: their refusals, their checks and their cost. test_ops.py compares
 * their values with PyTorch's. */
#include "graph/op.h"
#include "step/pipeline.h"
#include "support/rig.h"

static stepc_dim size(int64_t count)
{
    return STEPC_SHAPE(count).dims[0];
}

static stepc_value *floats(rig *r, const char *name, stepc_shape shape)
{
    return stepc_input(r->g, name, STEPC_F32, shape);
}

static stepc_value *total(stepc_graph *g, stepc_value *x)
{
    return stepc_sum(g, x, stepc_all_axes(x), false);
}

static void a_slice_must_fit_at_every_batch_size(void **context)
{
    static const struct {
        const char *why;
        int axis;
        int64_t start, length, step;
    } cases[] = {
        {"before the start", 1, -1, 2, 1},
        {"beyond the end", 1, 4, 4, 1},
        {"the step leads beyond the end", 1, 1, 3, 3},
        {"empty", 1, 0, 0, 1},
        {"no step", 1, 0, 2, 0},
        {"backwards", 1, 3, 2, -1},
        {"the end overflows", 1, INT64_MAX, 2, 1},
        {"the last position overflows", 1, 0, 3, INT64_MAX},
        {"a batch of a fixed axis", 1, 0, STEPC_BATCH, 1},
        {"one sample", 0, 0, 1, 1},
        {"a batch from the second sample", 0, 1, STEPC_BATCH, 1},
        {"every other sample", 0, 0, STEPC_BATCH, 2},
        {"a batch too many", 0, STEPC_BATCH, 2 * STEPC_BATCH, 1},
    };
    rig *r = *context;
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_value *x = floats(r, "x", STEPC_SHAPE(2 * STEPC_BATCH, 7));
        if (stepc_slice(r->g, x, cases[i].axis, size(cases[i].start), size(cases[i].length),
                        cases[i].step))
            fail_msg("accepted: %s", cases[i].why);
        rig_expect_refusal(r, STEPC_ERR_SHAPE, "do not fit axis");
    }
}

static void joins_need_matching_axes(void **context)
{
    const stepc_shape partners[] = {STEPC_SHAPE(STEPC_BATCH, 4), STEPC_SHAPE(2, 3),
                                    STEPC_SHAPE(STEPC_BATCH), STEPC_SCALAR};
    rig *r = *context;
    for (size_t i = 0; i < STEPC_COUNT(partners); i++) {
        stepc_value *x = floats(r, "x", STEPC_SHAPE(STEPC_BATCH, 3));
        stepc_concat(r->g, (stepc_value *[]){x, floats(r, "y", partners[i])}, 2, 0);
        rig_expect_refusal(r, STEPC_ERR_SHAPE, "do not join along axis 0");
    }
    stepc_pad(r->g, floats(r, "x", STEPC_SHAPE(STEPC_BATCH)), 0, 1, 0, 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "pad: axis 0 of [B] depends on the batch");
    stepc_pad(r->g, floats(r, "x", STEPC_SHAPE(3)), 0, 1, -1, 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "must not be negative");
}

static void a_join_rounds_no_operand_to_a_narrower_type(void **context)
{
    rig *r = *context;
    stepc_value *whole = stepc_input(r->g, "whole", STEPC_I64, STEPC_SHAPE(1));
    stepc_value *narrow = floats(r, "narrow", STEPC_SHAPE(1));
    stepc_value *wide = stepc_cast(r->g, narrow, STEPC_F64);
    rig_compile_output(r, stepc_concat(r->g, (stepc_value *[]){whole, narrow, wide, wide}, 4, 0));
    rig_run(r, 1, (int64_t[]){(1 << 30) + 1}, (float[]){0});
    expect_near(*(const double *)stepc_step_output(r->step, "y"), (1 << 30) + 1, 0);
}

static void indices_must_be_integers_that_fit(void **context)
{
    const struct {
        stepc_dtype dtype;
        stepc_shape shape;
    } cases[] = {{STEPC_F32, STEPC_SHAPE(2, 1)},
                 {STEPC_I64, STEPC_SHAPE(2)},
                 {STEPC_I64, STEPC_SHAPE(2, 2)}};
    rig *r = *context;
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_value *x = floats(r, "x", STEPC_SHAPE(5, 3));
        stepc_gather(r->g, x, 0, stepc_input(r->g, "at", cases[i].dtype, cases[i].shape));
        rig_expect_refusal(r, STEPC_ERR_SHAPE, "gather: the indices are");
    }
}

static void windows_refuse_what_does_not_fit(void **context)
{
    rig *r = *context;
    stepc_shape images = STEPC_SHAPE(STEPC_BATCH, 4, 2, 2);
    stepc_value *x = floats(r, "x", images);
    stepc_conv_transpose2d(r->g, x, floats(r, "w", STEPC_SHAPE(2, 4, 3, 3)),
                           (stepc_conv_options){0}, 0, 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "it must be [C, F / groups, KH, KW]");
    x = floats(r, "x", images);
    stepc_conv_transpose2d(r->g, x, floats(r, "w", STEPC_SHAPE(4, 2, 3, 3)),
                           (stepc_conv_options){.padding = {2, 0}}, 0, 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "the output size is 0");
    stepc_avg_pool2d(r->g, floats(r, "x", images),
                     (stepc_pooling_options){.window = {1, 1}, .dilation = {2, 2}});
    rig_expect_refusal(r, STEPC_ERR_INPUT, "takes no dilation");
}

/* The loss is the sum of the picked rows, so SGD at rate 1 takes each pick's count off its row. */
static void an_index_out_of_range_changes_no_variable(void **context)
{
    rig *r = *context;
    stepc_graph *g = r->g;
    stepc_value *picks = stepc_input(g, "picks", STEPC_I64, STEPC_SHAPE(STEPC_BATCH, 1));
    stepc_value *bins = stepc_input(g, "bins", STEPC_I64, STEPC_SHAPE(STEPC_BATCH));
    stepc_value *table = stepc_parameter(g, "table", STEPC_SHAPE(3, 2), (stepc_init){0});
    stepc_value *counts =
        stepc_variable(g, "counts", STEPC_ROLE_BUFFER, STEPC_F32, STEPC_SHAPE(2), (stepc_init){0});
    stepc_value *ones = stepc_broadcast(g, stepc_constant(g, 1), STEPC_SHAPE(STEPC_BATCH));
    stepc_assign(g, counts, stepc_add(g, counts, stepc_scatter_add(g, ones, 0, bins, size(2))));
    stepc_sgd_options sgd = {.update.rate = 1};
    rig_compile(r, total(g, stepc_gather(g, table, 0, picks)), stepc_sgd(&sgd));

    const int64_t good_picks[] = {2, 0, 2}, good_bins[] = {1, 1, 0};
    const int64_t wrong[] = {3, -1, INT64_C(1) << 32, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < STEPC_COUNT(wrong); i++) {
        const int64_t bad[] = {0, wrong[i], 0};
        expect_error(rig_try_run(r, 3, bad, good_bins), &r->err, STEPC_ERR_INPUT,
                     "an index is not from 0 to 2: position 1");
        expect_error(rig_try_run(r, 3, good_picks, bad), &r->err, STEPC_ERR_INPUT,
                     "an index is not from 0 to 1: position 1");
    }
    rig_run(r, 3, good_picks, good_bins);
    expect_all_near(rig_data(r, "table"), (double[]){-1, -1, 0, 0, -2, -2}, 6, 0);
    expect_all_near(rig_data(r, "counts"), (double[]){1, 2}, 2, 0);
    expect_near(rig_get(r, "optimizer.step"), 1, 0);
}

static void the_range_of_an_index_follows_the_batch(void **context)
{
    rig *r = *context;
    stepc_value *x = floats(r, "x", STEPC_SHAPE(STEPC_BATCH));
    rig_compile_output(
        r, stepc_gather(r->g, x, 0, stepc_input(r->g, "at", STEPC_I64, STEPC_SHAPE(1))));
    const float values[] = {5, 6, 7};
    rig_run(r, 3, values, (int64_t[]){2});
    expect_all_near(stepc_step_output(r->step, "y"), (double[]){7}, 1, 0);
    expect_error(rig_try_run(r, 2, values, (int64_t[]){2}), &r->err, STEPC_ERR_INPUT,
                 "an index is out of range");
}

enum {
    COLUMNS = 300 /* More pieces than a loop holds, and than one join takes in directly. */
};

static stepc_value *reversed_columns(stepc_graph *g, stepc_value *x)
{
    stepc_value *columns[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        columns[i] = stepc_slice(g, x, 1, size(COLUMNS - 1 - i), size(1), 1);
    return stepc_concat(g, columns, COLUMNS, 1);
}

static void hundreds_of_pieces_keep_their_places(void **context)
{
    rig *r = *context;
    stepc_value *w = stepc_parameter(r->g, "w", STEPC_SHAPE(2, COLUMNS), (stepc_init){0});
    stepc_value *x = floats(r, "x", STEPC_SHAPE(2, COLUMNS));
    stepc_sgd_options sgd = {.update.rate = 1};
    stepc_output(r->g, "y", reversed_columns(r->g, w));
    rig_compile(r, total(r->g, stepc_mul(r->g, reversed_columns(r->g, w), x)), stepc_sgd(&sgd));

    float ramp[2 * COLUMNS];
    double negated[2 * COLUMNS];
    for (int i = 0; i < 2 * COLUMNS; i++) {
        ramp[i] = (float)i;
        negated[i] = -i;
    }
    rig_run(r, 1, ramp, NULL);
    rig_run(r, 1, ramp, NULL);
    expect_all_near(stepc_step_output(r->step, "y"), negated, STEPC_COUNT(negated), 0);
}

static void gradients_of_disjoint_slices_are_joined_not_added(void **context)
{
    rig *r = *context;
    stepc_value *w = stepc_parameter(r->g, "w", STEPC_SHAPE(2, COLUMNS), (stepc_init){0});
    stepc_step_options options = {.loss = total(r->g, reversed_columns(r->g, w)),
                                  .optimizer = stepc_gradient_outputs()};
    stepc_graph *update;
    stepc_graph *source = stepc_build_step_graph(r->g, &options, &update);
    stepc_graph *whole = stepc_finish_graph(source);
    stepc_graph_free(source);
    expect_ok(stepc_graph_status(whole, &r->err), &r->err);
    assert_int_equal(stepc_count_nodes(whole, &stepc_op_add), 0);
    stepc_graph_free(whole);
}

static void operands_of_a_join_need_no_memory_of_their_own(void **context)
{
    rig *r = *context;
    stepc_graph *g = r->g;
    const int64_t batch = 1000, width = 64, joined_bytes = batch * 2 * width * 4;
    stepc_value *x = floats(r, "x", STEPC_SHAPE(STEPC_BATCH, width));
    stepc_value *joined =
        stepc_concat(g, (stepc_value *[]){stepc_sin(g, x), stepc_cos(g, x)}, 2, 1);
    rig_compile_output(r, stepc_sum(g, joined, STEPC_AXES(1), false));
    expect_ok(stepc_step_reserve(r->step, batch, &r->err), &r->err);
    assert_int_equal(stepc_step_report(r->step)->kernels, 2);
    assert_in_range(stepc_step_report(r->step)->arena_bytes, joined_bytes, joined_bytes * 5 / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_slice_must_fit_at_every_batch_size),
        RIG_TEST(joins_need_matching_axes),
        RIG_TEST_ON("cpu", a_join_rounds_no_operand_to_a_narrower_type),
        RIG_TEST(indices_must_be_integers_that_fit),
        RIG_TEST(windows_refuse_what_does_not_fit),
        RIG_TEST_ON_EACH_DEVICE(an_index_out_of_range_changes_no_variable),
        RIG_TEST_ON_EACH_DEVICE(the_range_of_an_index_follows_the_batch),
        RIG_TEST_ON_EACH_DEVICE(hundreds_of_pieces_keep_their_places),
        RIG_TEST(gradients_of_disjoint_slices_are_joined_not_added),
        RIG_TEST_ON("cpu", operands_of_a_join_need_no_memory_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
