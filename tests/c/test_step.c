/* The contract of a compiled step and its state, on both devices. */
#include <math.h>
#include <stdlib.h>

#include "stepc/stepc.h"
#include "support/test.h"

static const char *const DEVICES[] = {"cpu", "reference"};

typedef struct {
    stepc_graph *g;
    stepc_state *state;
    stepc_step *step;
    stepc_error err;
} fixture;

static fixture begin(void)
{
    return (fixture){.g = stepc_graph_create(), .state = stepc_state_create(1)};
}

static void compile(fixture *f, stepc_step_options options)
{
    stepc_step_free(f->step);
    expect_ok(stepc_compile(f->g, f->state, &options, &f->step, &f->err), &f->err);
}

static void end(fixture *f)
{
    stepc_step_free(f->step);
    stepc_state_free(f->state);
    stepc_graph_free(f->g);
}

static double get(fixture *f, const char *name)
{
    double value = NAN;
    expect_ok(stepc_state_get(f->state, name, &value, &f->err), &f->err);
    return value;
}

static void an_output_is_refused_as_an_input(void **unused)
{
    (void)unused;
    for (size_t d = 0; d < STEPC_COUNT(DEVICES); d++) {
        fixture f = begin();
        stepc_value *x = stepc_input(f.g, "x", STEPC_F32, STEPC_SHAPE(2, 2));
        stepc_output(f.g, "y", stepc_permute(f.g, x, STEPC_AXES(1, 0)));
        compile(&f, (stepc_step_options){.device = DEVICES[d]});
        const void *input = (float[]){1, 2, 3, 4};
        expect_ok(stepc_step_run(f.step, 1, &input, 1, &f.err), &f.err);
        input = stepc_step_output(f.step, "y");
        expect_error(stepc_step_run(f.step, 1, &input, 1, &f.err), &f.err, STEPC_ERR_INPUT,
                     "'x' is an output of this step");
        end(&f);
    }
}

/* With a constant gradient, AdamW's first update is exactly its rate. */
static void adamw_after_sgd_uses_its_own_rate_and_count(void **unused)
{
    (void)unused;
    fixture f = begin();
    stepc_value *w = stepc_parameter(f.g, "w", STEPC_SCALAR, (stepc_init){0});
    stepc_sgd_options sgd = {.update.rate = 0.125};
    compile(&f, (stepc_step_options){.loss = w, .optimizer = stepc_sgd(&sgd)});
    for (int i = 0; i < 8; i++)
        expect_ok(stepc_step_run(f.step, 1, NULL, 0, &f.err), &f.err);
    assert_true(get(&f, "w") == -1);

    stepc_adamw_options adamw = {.update.rate = 0.25};
    compile(&f, (stepc_step_options){.loss = w, .optimizer = stepc_adamw(&adamw)});
    expect_ok(stepc_step_run(f.step, 1, NULL, 0, &f.err), &f.err);
    assert_true(fabs(get(&f, "w") + 1.25) < 1e-6);

    expect_ok(stepc_state_set(f.state, "optimizer.rate", 0.5, &f.err), &f.err);
    compile(&f, (stepc_step_options){.loss = w, .optimizer = stepc_adamw(&adamw)});
    assert_true(get(&f, "optimizer.rate") == 0.5);
    end(&f);
}

static void a_sum_of_a_million_keeps_its_digits(void **unused)
{
    (void)unused;
    enum {
        COUNT = (1 << 20) + 1
    };
    float *tenths = malloc(COUNT * sizeof *tenths);
    assert_non_null(tenths);
    for (int i = 0; i < COUNT; i++)
        tenths[i] = 0.1F;
    fixture f = begin();
    stepc_value *x = stepc_input(f.g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH));
    stepc_output(f.g, "mean", stepc_mean(f.g, x, STEPC_AXES(0), false));
    compile(&f, (stepc_step_options){0});
    const void *input = tenths;
    expect_ok(stepc_step_run(f.step, COUNT, &input, 1, &f.err), &f.err);
    assert_true(fabs(*(const float *)stepc_step_output(f.step, "mean") - 0.1) < 1e-7);
    free(tenths);
    end(&f);
}

static void a_sum_of_integers_is_refused_not_rounded(void **unused)
{
    (void)unused;
    fixture f = begin();
    stepc_sum(f.g, stepc_input(f.g, "x", STEPC_I64, STEPC_SHAPE(3)), STEPC_AXES(0), false);
    expect_error(stepc_graph_status(f.g, &f.err), &f.err, STEPC_ERR_UNSUPPORTED, "not int64");
    end(&f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_output_is_refused_as_an_input),
        cmocka_unit_test(adamw_after_sgd_uses_its_own_rate_and_count),
        cmocka_unit_test(a_sum_of_a_million_keeps_its_digits),
        cmocka_unit_test(a_sum_of_integers_is_refused_not_rounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
