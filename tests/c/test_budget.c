/* A memory budget, which the CPU device meets by recomputing. Dead arena regions hold NaN. */
#include <stdlib.h>
#include <string.h>

#include "support/rig.h"

enum {
    SIDE = 32,
    BATCH = 64, /* Enough for activations to outweigh the scratch of kernels. */
    MEBIBYTE = 1 << 20
};

typedef struct {
    const char *model;
    stepc_precision precision;
    int64_t accumulate;
} job;

/* With running statistics and random masks. */
static void compile_job(rig *r, job j, int64_t budget)
{
    static const stepc_sgd_options sgd = {.update.rate = 0.01, .momentum = 0.9};
    rig_restart(r, 7);
    stepc_value *x = stepc_normal(r->g, STEPC_SHAPE(STEPC_BATCH, 3, SIDE, SIDE));
    x = stepc_dropout(r->g, x, 0.25);
    stepc_model_options model = {.classes = 4, .training = true, .drop = 0.25, .drop_path = 0.25};
    stepc_value *logits = stepc_model(r->g, j.model, x, model);
    stepc_value *mean = stepc_mean(r->g, stepc_tanh(r->g, logits), STEPC_AXES(0, 1), false);
    rig_train(r, mean,
              (stepc_step_options){.optimizer = stepc_sgd(&sgd),
                                   .precision = j.precision,
                                   .accumulate = j.accumulate,
                                   .memory_budget = budget});
    /* Residual branches start switched off, which would hide their gradients. */
    for (size_t i = 0; i < stepc_state_count(r->state); i++) {
        const stepc_tensor *tensor = stepc_state_at(r->state, i);
        for (int64_t at = 0;
             tensor->role == STEPC_ROLE_PARAMETER && tensor->rank == 1 && at < tensor->count; at++)
            ((float *)tensor->data)[at] += 0.25F;
    }
}

static size_t bytes_of(const stepc_tensor *tensor)
{
    return (size_t)tensor->count * stepc_dtype_size(tensor->dtype);
}

static int64_t bytes_in_use(const rig *r)
{
    int64_t bytes = stepc_step_report(r->step)->arena_bytes;
    for (size_t i = 0; i < stepc_state_count(r->state); i++)
        bytes += (int64_t)bytes_of(stepc_state_at(r->state, i));
    return bytes;
}

static void train(rig *r)
{
    rig_run(r, 3, NULL, NULL);
    rig_run(r, BATCH, NULL, NULL);
    assert_true(stepc_step_report(r->step)->updated);
}

static int64_t smallest_budget(rig *r, job j)
{
    static const char before[] = "the smallest that it fits is ";
    compile_job(r, j, 1);
    expect_error(rig_try_run(r, BATCH, NULL, NULL), &r->err, STEPC_ERR_INPUT, before);
    expect_near(rig_get(r, "optimizer.step"), 0, 0);
    return strtoll(strstr(r->err.message, before) + strlen(before), NULL, 10) * MEBIBYTE;
}

static void check_job(rig *r, job j)
{
    setenv("STEPC_DEBUG", "poison", 1);
    int64_t smallest = smallest_budget(r, j);
    compile_job(r, j, 0);
    train(r);
    int64_t plain = bytes_in_use(r), kernels = stepc_step_report(r->step)->kernels;
    assert_true(plain - smallest > stepc_step_report(r->step)->arena_bytes / 8);
    stepc_step_free(r->step);
    stepc_state *expected = r->state;
    r->step = NULL;
    r->state = NULL;

    const int64_t budgets[] = {plain, (plain + smallest) / 2, smallest};
    for (size_t b = 0; b < STEPC_COUNT(budgets); b++) {
        compile_job(r, j, budgets[b]);
        train(r);
        assert_in_range(bytes_in_use(r), 1, budgets[b]);
        assert_int_equal(stepc_step_report(r->step)->kernels > kernels, b > 0);
        for (size_t i = 0; i < stepc_state_count(expected); i++) {
            const stepc_tensor *tensor = stepc_state_at(expected, i);
            assert_memory_equal(rig_data(r, tensor->name), tensor->data, bytes_of(tensor));
        }
    }
    stepc_state_free(expected);
}

static void a_resnet_gives_the_same_bits_in_less_memory(void **context)
{
    check_job(*context, (job){"resnet8", STEPC_PRECISION_F32, 1});
}

static void so_does_it_in_bf16_with_accumulation(void **context)
{
    check_job(*context, (job){"resnet8", STEPC_PRECISION_BF16, 2});
}

static void an_activation_is_not_kept_beside_its_operand(void **context)
{
    rig *r = *context;
    const int64_t layers = 20, width = 64, rows = 4096, tensor_bytes = rows * width * 4;
    stepc_value *x = stepc_input(r->g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, width));
    for (int i = 0; i < layers; i++) {
        stepc_push_scope(r->g, "%d", i);
        x = stepc_gelu(r->g, stepc_linear(r->g, "fc", x, width, (stepc_weight_options){0}));
        stepc_pop_scope(r->g);
    }
    rig_train(r, x, (stepc_step_options){.threads = 1});
    expect_ok(stepc_step_reserve(r->step, rows, &r->err), &r->err);
    assert_in_range(stepc_step_report(r->step)->arena_bytes / tensor_bytes, layers - 1, layers + 6);
}

static void sizes_are_read_with_their_units(void **unused)
{
    (void)unused;
    const struct {
        const char *text;
        int64_t bytes; /* 0 for a refusal. */
    } cases[] = {{"123", 123},      {"800M", 800 << 20},
                 {"1.5g", 3 << 29}, {"2 KiB", 2048},
                 {".5MB", 1 << 19}, {"1T", INT64_C(1) << 40},
                 {"", 0},           {"M", 0},
                 {"0", 0},          {"-1G", 0},
                 {"1e9", 0},        {"1Gi", 0},
                 {"1,5G", 0},       {"99999999999T", 0},
                 {NULL, 0}};
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        int64_t bytes = 0;
        assert_int_equal(stepc_parse_bytes(cases[i].text, &bytes, NULL),
                         cases[i].bytes ? STEPC_OK : STEPC_ERR_INPUT);
        assert_int_equal(bytes, cases[i].bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON("cpu", a_resnet_gives_the_same_bits_in_less_memory),
        RIG_TEST_ON("cpu", so_does_it_in_bf16_with_accumulation),
        RIG_TEST_ON("cpu", an_activation_is_not_kept_beside_its_operand),
        cmocka_unit_test(sizes_are_read_with_their_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
