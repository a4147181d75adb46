/* Saving and loading. tests/python exchanges files with the safetensors package. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "support/rig.h"

static const char path[] = "weights.safetensors";

static void write_raw(const char *header, size_t data_bytes)
{
    uint8_t bytes[512] = {0};
    uint64_t length = strlen(header);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, length + 1);
    stepc_error err;
    expect_ok(stepc_write_file(path, bytes, sizeof length + length + data_bytes, &err), &err);
}

static void save(rig *r, unsigned roles)
{
    stepc_save_options options = {.roles = roles};
    expect_ok(stepc_weights_save(r->state, path, &options, &r->err), &r->err);
}

static stepc_status load(rig *r, stepc_load_options options, stepc_load_report *report)
{
    return stepc_weights_load(r->state, path, &options, report, &r->err);
}

/* Restarts with a convolution "stem" of two filters and a linear "head". */
static void declare_model(rig *r, uint64_t seed, int64_t channels, int64_t classes)
{
    rig_restart(r, seed);
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, channels, 1, 2));
    x = stepc_convolution(r->g, "stem", x, 2, (stepc_convolution_options){.kernel = {1, 2}});
    x = stepc_reshape(r->g, x, STEPC_SHAPE(STEPC_BATCH, 2));
    if (classes > 0)
        stepc_linear(r->g, "head", x, classes, (stepc_weight_options){0});
    expect_ok(stepc_state_declare(r->state, r->g, &r->err), &r->err);
}

static float first_of(const rig *r, const char *name)
{
    return *(const float *)rig_data(r, name);
}

/* Two layers on one weight, with running statistics, random masks and names in other scripts. */
static void compile_tied_model(rig *r, uint64_t seed)
{
    rig_restart(r, seed);
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 2));
    stepc_value *y = stepc_linear(r->g, "重み \"*/\n", x, 2, (stepc_weight_options){0});
    y = stepc_batch_norm(r->g, "норма", y, (stepc_batch_norm_options){.training = true});
    y = stepc_dropout(r->g, y, 0.25);
    y = stepc_linear(r->g, "重み \"*/\n", y, 2, (stepc_weight_options){0});
    stepc_adamw_options adamw = {
        .update = {
            .rate = 0.1,
            .schedule = {.kind = STEPC_SCHEDULE_COSINE, .warmup_steps = 2, .total_steps = 9}}};
    rig_compile(r, stepc_mean_squared_error(r->g, y, x), stepc_adamw(&adamw));
}

static double take_three_steps(rig *r)
{
    for (int i = 0; i < 3; i++)
        rig_run(r, 4, (float[]){1, 2, -3, 4, 0, 1, 5, -2}, NULL);
    return stepc_step_loss(r->step);
}

static void test_training_resumes_with_the_same_bits(void **context)
{
    rig *r = *context;
    compile_tied_model(r, 1);
    take_three_steps(r);
    rig_set(r, "optimizer.beta1", 0.5);
    save(r, STEPC_ROLES_ALL);
    double unbroken = take_three_steps(r);

    compile_tied_model(r, 1);
    expect_ok(load(r, (stepc_load_options){.roles = STEPC_ROLES_ALL}, NULL), &r->err);
    expect_near(take_three_steps(r), unbroken, 0);

    save(r, STEPC_ROLE_PARAMETER);
    stepc_weights_file *file = NULL;
    expect_ok(stepc_weights_open(path, &file, &r->err), &r->err);
    assert_int_equal(stepc_weights_count(file), 4); /* The tied layer is there once. */
    stepc_weights_close(file);
}

static void test_looking_at_a_file(void **context)
{
    rig *r = *context;
    declare_model(r, 0, 3, 5);
    stepc_save_options options = {.metadata = &(stepc_metadata){"classe", "é"},
                                  .metadata_count = 1};
    expect_ok(stepc_weights_save(r->state, path, &options, &r->err), &r->err);
    /* A refused save leaves the file alone. */
    options.metadata = &(stepc_metadata){"format", "tf"};
    expect_error(stepc_weights_save(r->state, path, &options, &r->err), &r->err, STEPC_ERR_INPUT,
                 "'format' is reserved");
    options.metadata = &(stepc_metadata){"note", "\xff"};
    expect_error(stepc_weights_save(r->state, path, &options, &r->err), &r->err, STEPC_ERR_INPUT,
                 "'note' is not UTF-8");

    stepc_weights_file *file = NULL;
    expect_ok(stepc_weights_open(path, &file, &r->err), &r->err);
    assert_string_equal(stepc_weights_metadata(file, "classe"), "é");
    assert_string_equal(stepc_weights_metadata(file, "format"), "pt");
    assert_string_equal(stepc_weights_metadata(file, "stepc_format"), "1");
    assert_null(stepc_weights_metadata(file, "note"));
    assert_string_equal(stepc_weights_at(file, 0)->name, "head.bias");
    assert_null(stepc_weights_at(file, 4));
    assert_null(stepc_weights_find(file, "head"));
    const stepc_stored_tensor *weight = stepc_weights_find(file, "head.weight");
    assert_string_equal(weight->dtype, "F32");
    assert_int_equal(weight->rank, 2);
    assert_memory_equal(weight->sizes, ((int64_t[]){5, 2}), 2 * sizeof(int64_t));
    stepc_weights_close(file);
}

static void test_an_empty_state_is_refused(void **context)
{
    rig *r = *context;
    declare_model(r, 0, 3, 5);
    save(r, 0);
    rig_restart(r, 0);
    expect_error(stepc_weights_save(r->state, path, NULL, &r->err), &r->err, STEPC_ERR_INPUT,
                 "stepc_state_declare");
    expect_error(load(r, (stepc_load_options){0}, NULL), &r->err, STEPC_ERR_INPUT,
                 "stepc_state_declare");
    declare_model(r, 0, 3, 5);
    expect_ok(load(r, (stepc_load_options){0}, NULL), &r->err);
}

static void test_one_error_lists_every_mismatch(void **context)
{
    rig *r = *context;
    write_raw("{\"stem.bias\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]},"
              "\"head.bias\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[8,12]},"
              "\"head.weight\":{\"dtype\":\"U8\",\"shape\":[5,2],\"data_offsets\":[12,22]},"
              "\"extra\":{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[22,22]}}",
              22);
    declare_model(r, 0, 3, 5);
    float before = first_of(r, "stem.bias");
    expect_error(load(r, (stepc_load_options){.head = "head"}, NULL), &r->err, STEPC_ERR_INPUT,
                 "2 of the wrong shape or type: head.weight (U8 [5, 2] in the file, F32 [5, 2] in "
                 "the model), head.bias (F32 [1] in the file, F32 [5] in the model); 1 missing: "
                 "stem.weight; 1 unexpected: extra");
    assert_true(before != 0 && first_of(r, "stem.bias") == before);
}

static void test_head_is_replaced_only_when_allowed_and_needed(void **context)
{
    static const struct {
        int64_t saved_classes;
        bool always, replaced;
    } cases[] = {{5, false, false}, {9, false, true}, {0, false, true}, {5, true, true}};
    rig *r = *context;
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        declare_model(r, 1, 3, cases[i].saved_classes);
        save(r, 0);
        float saved_stem = first_of(r, "stem.weight");
        declare_model(r, 2, 3, 5);
        float fresh_head = first_of(r, "head.weight");
        if (cases[i].saved_classes != 5)
            expect_error(load(r, (stepc_load_options){0}, NULL), &r->err, STEPC_ERR_INPUT,
                         "head.weight");
        stepc_load_report report;
        stepc_load_options options = {
            .head = "head", .stem = "stem", .always_replace_head = cases[i].always};
        expect_ok(load(r, options, &report), &r->err);
        assert_int_equal(report.head_replaced, cases[i].replaced);
        assert_int_equal(report.file_classes, cases[i].replaced ? cases[i].saved_classes : 0);
        assert_false(report.stem_summed);
        assert_int_equal(first_of(r, "head.weight") == fresh_head, cases[i].replaced);
        assert_true(first_of(r, "stem.weight") == saved_stem);
    }
}

static void test_colour_stem_is_summed_for_grey_images(void **context)
{
    rig *r = *context;
    declare_model(r, 0, 3, 0);
    for (int i = 0; i < 12; i++)
        ((float *)rig_data(r, "stem.weight"))[i] = (float)i;
    save(r, 0);

    stepc_load_options options = {.stem = "stem"};
    stepc_load_report report;
    declare_model(r, 0, 2, 0);
    expect_error(load(r, options, &report), &r->err, STEPC_ERR_INPUT, "stem.weight");
    declare_model(r, 0, 1, 0);
    expect_error(load(r, (stepc_load_options){0}, &report), &r->err, STEPC_ERR_INPUT,
                 "stem.weight");
    expect_ok(load(r, options, &report), &r->err);
    assert_true(report.stem_summed);
    expect_all_near(rig_data(r, "stem.weight"), (double[]){6, 9, 24, 27}, 4, 0);
}

static void test_files_are_row_major_whatever_the_strides(void **context)
{
    rig *r = *context;
    float columns[6] = {1, 3, 5, 2, 4, 6};
    const int64_t strides[] = {1, 3};
    declare_model(r, 0, 1, 3);
    expect_ok(stepc_state_bind(r->state, "head.weight", columns, strides, &r->err), &r->err);
    save(r, 0);
    memset(columns, 0, sizeof columns);
    expect_ok(load(r, (stepc_load_options){0}, NULL), &r->err);
    expect_all_near(columns, (double[]){1, 3, 5, 2, 4, 6}, 6, 0);
    declare_model(r, 0, 1, 3);
    expect_ok(load(r, (stepc_load_options){0}, NULL), &r->err);
    expect_all_near(rig_data(r, "head.weight"), (double[]){1, 2, 3, 4, 5, 6}, 6, 0);
}

static void test_cut_file_is_refused_by_name(void **context)
{
    rig *r = *context;
    declare_model(r, 1, 3, 40);
    save(r, 0);
    char *bytes = NULL;
    size_t size = 0;
    expect_ok(stepc_read_file(path, &bytes, &size, &r->err), &r->err);
    free(bytes);
    declare_model(r, 2, 3, 40);
    float before = first_of(r, "stem.weight");
    while (size-- > 0) {
        assert_int_equal(truncate(path, (off_t)size), 0);
        expect_error(load(r, (stepc_load_options){0}, NULL), &r->err, STEPC_ERR_INPUT, "cut short");
        assert_non_null(strstr(r->err.message, path));
    }
    assert_true(first_of(r, "stem.weight") == before);
}

#define TENSOR(name, shape, offsets) \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void expect_unreadable(const char *file_path, const char *fragment)
{
    stepc_error err;
    stepc_weights_file *file = NULL;
    expect_error(stepc_weights_open(file_path, &file, &err), &err, STEPC_ERR_INPUT, fragment);
    assert_non_null(strstr(err.message, file_path));
    assert_null(file);
}

static void test_malformed_headers_are_refused(void **context)
{
    (void)context;
    static const struct {
        const char *header, *fragment;
    } cases[] = {
        {"", "length of a header"},
        {"{\"a\":", "not JSON"},
        {"[]", "not a JSON object"},
        {"{\"a\":7}", "no dtype"},
        {"{" TENSOR("a", "[1]", "[0,4]") "," TENSOR("a", "[1]", "[4,8]") "}", "duplicate"},
        {"{" TENSOR("a", "[-2]", "[0,8]") "}", "the shape of tensor 'a'"},
        {"{" TENSOR("a", "[2.0]", "[0,8]") "}", "the shape of tensor 'a'"},
        {"{" TENSOR("a", "[1,1,1,1,1,1,1,1,2]", "[0,8]") "}", "at most 8 sizes"},
        {"{" TENSOR("a", "[2]", "[8,0]") "}", "not a range"},
        {"{" TENSOR("a", "[2]", "[0,8,8]") "}", "not a range"},
        {"{" TENSOR("a", "[3]", "[0,8]") "}", "do not fit its shape"},
        {"{" TENSOR("a", "[4611686018427387906]", "[0,8]") "}", "do not fit its shape"},
        {"{" TENSOR("a", "[2305843009213693951]", "[0,9223372036854775804]") "}", "cut short"},
        {"{" TENSOR("a", "[2]", "[0,8]") "," TENSOR("b", "[1]", "[4,8]") "}", "does not start"},
        {"{" TENSOR("a", "[1]", "[0,4]") "}", "4 bytes follow"},
        {"{\"__metadata__\":[]}", "metadata is not"},
        {"{\"__metadata__\":{\"epoch\":3}}", "'epoch' is not a string"},
        {"{\"__metadata__\":{\"stepc_format\":\"one\"}}", "no version"},
        {"{\"__metadata__\":{\"stepc_format\":\"2\"}}", "newer stepc: its stepc_format is 2"},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        write_raw(cases[i].header, 8);
        expect_unreadable(path, cases[i].fragment);
    }
}

static void test_other_files_are_recognised(void **context)
{
    rig *r = *context;
    expect_ok(stepc_write_file(path, "PK\3\4\0\0\10\10", 8, &r->err), &r->err);
    expect_unreadable(path, "PyTorch pickle");
    expect_ok(stepc_write_file(path, "version 1", 9, &r->err), &r->err);
    expect_unreadable(path, "Git LFS");
    expect_unreadable(".", "not a file");
    expect_unreadable("no such weights", "No such file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_EACH_DEVICE(test_training_resumes_with_the_same_bits),
        RIG_TEST(test_looking_at_a_file),
        RIG_TEST(test_an_empty_state_is_refused),
        RIG_TEST(test_one_error_lists_every_mismatch),
        RIG_TEST(test_head_is_replaced_only_when_allowed_and_needed),
        RIG_TEST(test_colour_stem_is_summed_for_grey_images),
        RIG_TEST(test_files_are_row_major_whatever_the_strides),
        RIG_TEST(test_cut_file_is_refused_by_name),
        RIG_TEST(test_malformed_headers_are_refused),
        RIG_TEST(test_other_files_are_recognised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
