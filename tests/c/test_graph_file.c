/* Graph files through the C API. tests/python compares those of stepc.save with PyTorch. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"
#include "support/rig.h"

static const char path[] = "model.stepc";

/* softmax(x * w + table), with ' for ". */
#define CALLS                                                                           \
    "['input','x','float32',[[1,1],2]], ['variable','w','parameter','float32',[2]],"    \
    "['variable','table','constant','float32',[2]], ['mul',0,1], ['push_scope','top']," \
    "['add',3,2], ['softmax',5,1]"
static const char model[] =
    "{'name':'tiny', 'classes':['no','yes'], 'aliases':{'twin':'w'},"
    " 'preprocessing':{'mean':[0.5], 'std':[1,2], 'crop_pct':0.9},"
    " 'training':{'outputs':[6], 'calls':[" CALLS ", ['sum',3,[0,1],false]]},"
    " 'evaluation':{'outputs':[6, 3], 'calls':[" CALLS "]}}";

/* Parses the model with the first `old` replaced. */
static stepc_status parse(rig *r, const char *old, const char *new, stepc_graph_file **file)
{
    const char *at = strstr(model, old);
    assert_non_null(at);
    char *json = stepc_format("%.*s%s%s", (int)(at - model), model, new, at + strlen(old));
    assert_non_null(json);
    for (char *quote = strchr(json, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    stepc_status status = stepc_graph_file_parse(json, file, &r->err);
    free(json);
    return status;
}

/* Saves the edited model with w = (1, 2) and table = (0, 1), restarts, and opens the file. */
static stepc_graph_file *save_and_open(rig *r, const char *old, const char *new, bool with_weights)
{
    stepc_graph_file *file;
    expect_ok(parse(r, old, new, &file), &r->err);
    stepc_graph_file_build(file, r->g, NULL);
    expect_ok(stepc_state_declare(r->state, r->g, &r->err), &r->err);
    memcpy(rig_data(r, "w"), (float[]){1, 2}, sizeof(float[2]));
    memcpy(rig_data(r, "table"), (float[]){0, 1}, sizeof(float[2]));
    expect_ok(stepc_graph_file_save(file, r->state, path, with_weights, &r->err), &r->err);
    stepc_graph_file_close(file);
    rig_restart(r, 0);
    expect_ok(stepc_graph_file_open(path, &file, &r->err), &r->err);
    return file;
}

static void test_the_description(void **context)
{
    stepc_graph_file *file = save_and_open(*context, "", "", true);
    const stepc_graph_description *d = stepc_graph_file_describe(file);
    assert_string_equal(d->name, "tiny");
    assert_true(d->input_count == 1 && d->target_count == 1 && d->output_count == 2);
    assert_string_equal(d->inputs[0].name, "x");
    assert_int_equal(stepc_shape_count(d->inputs[0].shape, 5), 10);
    assert_int_equal(d->inputs[1].dtype, STEPC_I64);
    assert_true(d->has_weights && !d->has_loss && !d->head && !d->interpolation);
    assert_true(d->class_count == 2 && d->mean.count == 1 && d->std.count == 2);
    assert_string_equal(d->classes[1], "yes");
    expect_near(d->std.values[1] * d->crop_pct, 1.8, 1e-15);
    stepc_graph_file_close(file);
}

static void test_a_step_minimises_the_cross_entropy_of_the_logits(void **context)
{
    rig *r = *context;
    stepc_graph_file *file = save_and_open(r, "", "", true);
    expect_ok(stepc_graph_file_load(file, r->state, NULL, &r->err), &r->err);
    stepc_push_scope(r->g, "ignored");
    stepc_graph_file_options options = {.training = true};
    stepc_value *loss = stepc_graph_file_build(file, r->g, &options).loss;
    stepc_pop_scope(r->g);
    stepc_graph_file_close(file);
    rig_compile(r, loss, stepc_sgd(&(stepc_sgd_options){.update = {.rate = 1}}));
    /* Both logits are 3, so their gradient is (-0.5, 0.5). */
    rig_run(r, 1, (float[]){3, 1}, (int64_t[]){0});
    expect_near(stepc_step_loss(r->step), log(2), 1e-6);
    expect_all_near(rig_data(r, "w"), (double[]){2.5, 1.5}, 2, 1e-6);
}

static void test_a_stored_loss_takes_no_smoothing(void **context)
{
    rig *r = *context;
    stepc_graph_file *file = save_and_open(r, "'outputs':[6],", "'outputs':[6],'loss':7,", true);
    assert_int_equal(stepc_graph_file_describe(file)->target_count, 0);
    stepc_graph_file_options options = {.training = true, .smoothing = 0.1};
    assert_null(stepc_graph_file_build(file, r->g, &options).loss);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "smoothing does not apply");
    options.smoothing = 0;
    expect_ok(stepc_graph_file_load(file, r->state, NULL, &r->err), &r->err);
    rig_compile(r, stepc_graph_file_build(file, r->g, &options).loss, stepc_gradient_outputs());
    stepc_graph_file_close(file);
    rig_run(r, 1, (float[]){3, 1}, NULL);
    expect_near(stepc_step_loss(r->step), 5, 0);
}

static void test_the_caller_may_give_the_inputs(void **context)
{
    rig *r = *context;
    stepc_graph_file *file = save_and_open(r, "", "", true);
    stepc_value *x = stepc_input(r->g, "wide", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 3));
    stepc_graph_file_options options = {.inputs = &x};
    assert_int_equal(stepc_graph_file_build(file, r->g, &options).output_count, 0);
    rig_expect_refusal(r, STEPC_ERR_SHAPE, "must be float32 [B, 2], not float32 [B, 3]");

    x = stepc_neg(r->g, stepc_input(r->g, "own", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 2)));
    expect_ok(stepc_graph_file_load(file, r->state, NULL, &r->err), &r->err);
    rig_compile_output(r, stepc_graph_file_build(file, r->g, &options).outputs[1]);
    stepc_graph_file_close(file);
    rig_run(r, 2, (float[]){1, 2, 3, 4}, NULL);
    expect_all_near(stepc_step_output(r->step, "y"), (double[]){-1, -4, -3, -8}, 4, 0);
}

static void test_weights_may_lie_apart_under_either_name(void **context)
{
    rig *r = *context;
    stepc_graph_file *file = save_and_open(r, "", "", false);
    expect_error(stepc_graph_file_load(file, r->state, NULL, &r->err), &r->err, STEPC_ERR_INPUT,
                 "no weights");
    stepc_parameter(r->g, "twin", STEPC_SHAPE(2), (stepc_init){.scale = 7});
    expect_ok(stepc_state_declare(r->state, r->g, &r->err), &r->err);
    expect_ok(stepc_weights_save(r->state, "twin", NULL, &r->err), &r->err);
    stepc_save_options both = {.aliases = &(stepc_alias){"w", "twin"}, .alias_count = 1};
    expect_ok(stepc_weights_save(r->state, "both", &both, &r->err), &r->err);
    for (int i = 0; i < 2; i++) {
        rig_restart(r, 0);
        expect_ok(stepc_graph_file_load(file, r->state, i ? "both" : "twin", &r->err), &r->err);
        assert_int_equal(stepc_state_count(r->state), 2);
        expect_all_near(rig_data(r, "w"), (double[]){7, 7}, 2, 0);
        expect_all_near(rig_data(r, "table"), (double[]){0, 1}, 2, 0);
    }
    rig_restart(r, 0);
    expect_error(stepc_graph_file_save(file, r->state, path, true, &r->err), &r->err,
                 STEPC_ERR_INPUT, "no variable 'w'");
    stepc_graph_file_close(file);
}

static void test_graphs_that_do_not_hold_together_are_refused(void **context)
{
    static const struct {
        const char *old, *new, *fragment;
        stepc_status status;
    } cases[] = {
        {"'tiny',", "'tiny'", "not JSON", STEPC_ERR_INPUT},
        {"'name'", "'title'", "\"name\" is missing", STEPC_ERR_INPUT},
        {"'no',", "", "1 class names, but the model has 2", STEPC_ERR_INPUT},
        {"'no'", "3", "item 1 of \"classes\"", STEPC_ERR_INPUT},
        {"'twin':'w'", "'twin':'v'", "alias 'twin'", STEPC_ERR_INPUT},
        {"'twin':'w'", "'table':'w'", "alias 'table'", STEPC_ERR_INPUT},
        {"[0.5]", "['0.5']", "list of numbers", STEPC_ERR_INPUT},
        {"'evaluation'", "'other'", "evaluation graph: it has no list", STEPC_ERR_INPUT},
        {"'mul'", "'system'", "no operation 'system'", STEPC_ERR_UNSUPPORTED},
        {"'mul',0,1", "'mul',0,5", "call 3: argument 2", STEPC_ERR_INPUT},
        {"[[1,1],2]", "[[1,1],3]", "[B, 3]", STEPC_ERR_SHAPE},
        {"[[1,1],2]", "[[1,1],1]", "different inputs", STEPC_ERR_INPUT},
        {"['sum'", "['input','y','bool',[]],['sum'", "different inputs", STEPC_ERR_INPUT},
        {"'parameter'", "'buffer'", "'w' is declared twice", STEPC_ERR_SHAPE},
        {"'constant'", "'progress'", "no parameter, buffer or constant", STEPC_ERR_INPUT},
        {"[6],", "[4],", "\"outputs\"", STEPC_ERR_INPUT},
        {"[6],", "[],", "\"outputs\"", STEPC_ERR_INPUT},
        {"[6],", "[1],", "must be float32 [B, classes]", STEPC_ERR_SHAPE},
        {"[6],", "[6],'loss':6,", "\"loss\" is not", STEPC_ERR_INPUT},
    };
    rig *r = *context;
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_graph_file *file;
        expect_error(parse(r, cases[i].old, cases[i].new, &file), &r->err, cases[i].status,
                     cases[i].fragment);
        assert_null(file);
    }
}

static stepc_status open_bytes(rig *r, const char *bytes, size_t size)
{
    FILE *stream = fopen(path, "wb");
    assert_non_null(stream);
    assert_int_equal(fwrite(bytes, 1, size, stream), size);
    assert_int_equal(fclose(stream), 0);
    stepc_graph_file *file;
    stepc_status status = stepc_graph_file_open(path, &file, &r->err);
    stepc_graph_file_close(file);
    return status;
}

static void test_every_cut_and_every_change_to_the_graphs_is_noticed(void **context)
{
    rig *r = *context;
    stepc_graph_file_close(save_and_open(r, "", "", true));
    char *bytes;
    size_t size;
    expect_ok(stepc_read_file(path, &bytes, &size, &r->err), &r->err);
    for (size_t kept = 0; kept < size; kept++)
        expect_error(open_bytes(r, bytes, kept), &r->err, STEPC_ERR_INPUT, "model.stepc is cut");
    char *first = strstr(bytes + sizeof(uint64_t), "tiny"), *last = strstr(first, "]]}}");
    assert_non_null(last);
    for (char *byte = first; byte < last; byte++) {
        *byte ^= 1;
        expect_error(open_bytes(r, bytes, size), &r->err, STEPC_ERR_INPUT, "model.stepc is not");
        *byte ^= 1;
    }
    expect_ok(open_bytes(r, bytes, size), &r->err);
    free(bytes);
}

static void test_other_versions_and_plain_weights_are_named(void **context)
{
    static const char *const cases[][3] = {
        {"stepc_graph_format", "2", "newer stepc: its stepc_graph_format is 2"},
        {"stepc_graph_format", "one", "which is no version"},
        {"stepc_graph_format", "1", "has no stepc_graph"},
        {"author", "me", "holds weights but no graph"},
    };
    rig *r = *context;
    stepc_parameter(r->g, "w", STEPC_SHAPE(2), (stepc_init){0});
    expect_ok(stepc_state_declare(r->state, r->g, &r->err), &r->err);
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_save_options options = {.metadata = &(stepc_metadata){cases[i][0], cases[i][1]},
                                      .metadata_count = 1};
        expect_ok(stepc_weights_save(r->state, path, &options, &r->err), &r->err);
        stepc_graph_file *file;
        expect_error(stepc_graph_file_open(path, &file, &r->err), &r->err, STEPC_ERR_INPUT,
                     cases[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_the_description),
        RIG_TEST_ON_EACH_DEVICE(test_a_step_minimises_the_cross_entropy_of_the_logits),
        RIG_TEST(test_a_stored_loss_takes_no_smoothing),
        RIG_TEST(test_the_caller_may_give_the_inputs),
        RIG_TEST(test_weights_may_lie_apart_under_either_name),
        RIG_TEST(test_graphs_that_do_not_hold_together_are_refused),
        RIG_TEST(test_every_cut_and_every_change_to_the_graphs_is_noticed),
        RIG_TEST(test_other_versions_and_plain_weights_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
