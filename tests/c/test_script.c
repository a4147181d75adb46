/* Calls by name. Equal nodes are one node, so a call that reaches its builder with every argument
 * in place returns the very value that the builder does. */
#include <math.h>
#include <stdio.h>

#include "support/rig.h"

static stepc_dim size(int64_t count)
{
    return STEPC_SHAPE(count).dims[0];
}

static void expect_call(rig *r, stepc_script *script, const char *call, const stepc_value *built)
{
    const stepc_value *called = stepc_script_call(script, call);
    expect_ok(stepc_graph_status(r->g, &r->err), &r->err);
    if (called != built)
        fail_msg("%s differs from its builder", call);
}

static void elementwise_calls_reach_their_builders(void **context)
{
    /* clang-format off */
#define NAMED(name) {#name, stepc_##name}
    static const struct {
        const char *name;
        stepc_value *(*build)(stepc_graph *, stepc_value *, stepc_value *);
    } binary[] = {NAMED(add), NAMED(sub), NAMED(mul), NAMED(div), NAMED(pow), NAMED(maximum),
                  NAMED(minimum), NAMED(less), NAMED(less_equal), NAMED(equal), NAMED(matmul)};
    static const struct {
        const char *name;
        stepc_value *(*build)(stepc_graph *, stepc_value *);
    } unary[] = {NAMED(neg), NAMED(abs), NAMED(sqrt), NAMED(exp), NAMED(log), NAMED(log1p),
                 NAMED(sin), NAMED(cos), NAMED(tanh), NAMED(erf), NAMED(floor), NAMED(relu),
                 NAMED(gelu), NAMED(sigmoid), NAMED(softplus), NAMED(detach)};
    /* clang-format on */
    rig *r = *context;
    stepc_script *s = stepc_script_create(r->g);
    stepc_value *a = stepc_script_call(s, "[\"input\", \"a\", \"float32\", [3, 3]]");
    stepc_value *b = stepc_script_call(s, "[\"input\", \"b\", \"float32\", [3, 3]]");
    char call[64];
    for (size_t i = 0; i < STEPC_COUNT(binary); i++) {
        snprintf(call, sizeof call, "[\"%s\", 1, 0]", binary[i].name);
        expect_call(r, s, call, binary[i].build(r->g, b, a));
    }
    for (size_t i = 0; i < STEPC_COUNT(unary); i++) {
        snprintf(call, sizeof call, "[\"%s\", 1]", unary[i].name);
        expect_call(r, s, call, unary[i].build(r->g, b));
    }
    stepc_script_free(s);
}

static void arguments_reach_their_builders_in_order(void **context)
{
    rig *r = *context;
    stepc_graph *g = r->g;
    stepc_script *s = stepc_script_create(g);
    stepc_value *x = stepc_input(g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 4, 9, 11));
    stepc_value *w = stepc_input(g, "w", STEPC_F32, STEPC_SHAPE(4, 2, 3, 3));
    stepc_value *at = stepc_input(g, "at", STEPC_I64, STEPC_SHAPE(1, 4, 1, 1));
    stepc_value *mask = stepc_input(g, "mask", STEPC_BOOL, STEPC_SHAPE(11));
    stepc_value *operands[] = {x, w, at, mask};
    for (size_t i = 0; i < STEPC_COUNT(operands); i++)
        stepc_script_add(s, operands[i]);
    stepc_conv_options conv = {{1, 2}, {3, 0}, {2, 1}, 2, {0, 0}};
    stepc_axes axes = STEPC_AXES(0, -1);

    const struct {
        const char *call;
        stepc_value *built;
    } cases[] = {
        {"[\"variable\", \"v\", \"constant\", \"int64\", [2, 3]]",
         stepc_variable(g, "v", STEPC_ROLE_CONSTANT, STEPC_I64, STEPC_SHAPE(2, 3),
                        (stepc_init){0})},
        {"[\"constant\", 0.1]", stepc_constant(g, 0.1)},
        {"[\"constant\", \"-inf\"]", stepc_constant(g, -INFINITY)},
        {"[\"constant\", \"nan\"]", stepc_constant(g, NAN)},
        {"[\"size\", [3, 1]]", stepc_size(g, size(3 * STEPC_BATCH))},
        {"[\"iota\", 5]", stepc_iota(g, size(5))},
        {"[\"where\", 3, 0, 2]", stepc_where(g, mask, x, at)},
        {"[\"logical_not\", 3]", stepc_logical_not(g, mask)},
        {"[\"logical_and\", 3, 3]", stepc_logical_and(g, mask, mask)},
        {"[\"cast\", 0, \"bool\"]", stepc_cast(g, x, STEPC_BOOL)},
        {"[\"reshape\", 0, [99, [4, 1]]]", stepc_reshape(g, x, STEPC_SHAPE(99, 4 * STEPC_BATCH))},
        {"[\"permute\", 0, [1, 2, 3, 0]]", stepc_permute(g, x, STEPC_AXES(1, 2, 3, 0))},
        {"[\"broadcast\", 3, [2, 11]]", stepc_broadcast(g, mask, STEPC_SHAPE(2, 11))},
        {"[\"slice\", 0, -1, 1, 3, 2]", stepc_slice(g, x, 3, size(1), size(3), 2)},
        {"[\"concat\", [0, 0, 0], 2]", stepc_concat(g, (stepc_value *[]){x, x, x}, 3, 2)},
        {"[\"pad\", 0, 3, 1, 2, 0.5]", stepc_pad(g, x, 3, 1, 2, 0.5)},
        {"[\"gather\", 0, 1, 2]", stepc_gather(g, x, 1, at)},
        {"[\"scatter_add\", 0, 1, 2, 7]", stepc_scatter_add(g, x, 1, at, size(7))},
        {"[\"sum\", 0, [0, -1], true]", stepc_sum(g, x, axes, true)},
        {"[\"mean\", 0, [0, -1], false]", stepc_mean(g, x, axes, false)},
        {"[\"max\", 0, [0, -1], true]", stepc_max(g, x, axes, true)},
        {"[\"moments_mean\", 0, [0, -1], true]", stepc_mean_and_variance(g, x, axes, true).mean},
        {"[\"moments_variance\", 0, [0, -1], false]",
         stepc_mean_and_variance(g, x, axes, false).variance},
        {"[\"normalize\", 0, [0, -1], 1e-5]", stepc_normalize(g, x, axes, 1e-5)},
        {"[\"softmax\", 0, 2]", stepc_softmax(g, x, 2)},
        {"[\"log_softmax\", 0, 1]", stepc_log_softmax(g, x, 1)},
        {"[\"conv2d\", 0, 1, [1, 2], [3, 0], [2, 1], 2]", stepc_conv2d(g, x, w, conv)},
        {"[\"conv_transpose2d\", 0, 1, [1, 2], [3, 0], [2, 1], 2, [0, 1]]",
         stepc_conv_transpose2d(g, x, w, conv, 0, 1)},
        {"[\"max_pool2d\", 0, [2, 3], [4, 3], [0, 1], true, [1, 2]]",
         stepc_max_pool2d(g, x,
                          (stepc_pooling_options){{2, 3}, {4, 3}, {0, 1}, true, false, {1, 2}})},
        {"[\"avg_pool2d\", 0, [2, 3], [4, 3], [0, 1], false, true]",
         stepc_avg_pool2d(g, x, (stepc_pooling_options){{2, 3}, {4, 3}, {0, 1}, false, true, {0}})},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++)
        expect_call(r, s, cases[i].call, cases[i].built);
    stepc_script_free(s);
}

static void run_script(rig *r, const char *const *calls, size_t count)
{
    stepc_script *script = stepc_script_create(r->g);
    for (size_t i = 0; i < count; i++)
        stepc_script_call(script, calls[i]);
    stepc_script_free(script);
}

static void effects_take_numbers_and_take_effect(void **context)
{
    static const char *const calls[] = {
        "[\"input\", \"x\", \"float32\", [[1, 1]]]",
        "[\"push_scope\", \"100%s\"]",
        "[\"variable\", \"total\", \"buffer\", \"float32\", []]",
        "[\"require_batch\", 2, \"needs a pair\"]",
        "[\"pop_scope\"]",
        "[\"sum\", 0, [0], false]",
        "[\"add\", 2, 5]",
        "[\"assign\", 2, 6]",
        "[\"output\", \"y\", 5]",
        "[\"less\", 2, 6]",
        "[\"check\", 9, 5, \"the total must grow\"]",
    };
    rig *r = *context;
    run_script(r, calls, STEPC_COUNT(calls));
    rig_compile(r, NULL, (stepc_optimizer){0});
    rig_run(r, 2, (float[]){1, 2}, NULL);
    rig_run(r, 2, (float[]){3, 4}, NULL);
    expect_all_near(stepc_step_output(r->step, "y"), (double[]){7}, 1, 0);
    expect_error(rig_try_run(r, 1, (float[]){1}, NULL), &r->err, STEPC_ERR_SHAPE, "needs a pair");
    expect_error(rig_try_run(r, 2, (float[]){1, -3}, NULL), &r->err, STEPC_ERR_INPUT,
                 "the total must grow: it is -2");
    expect_near(rig_get(r, "100%s.total"), 10, 0);
}

static void a_bad_call_names_its_cause(void **context)
{
    static const struct {
        const char *call;
        stepc_status status;
        const char *message;
    } cases[] = {
        {NULL, STEPC_ERR_INPUT, "call 2 is not JSON"},
        {"[\"neg\", 0", STEPC_ERR_INPUT, "call 2 is not JSON"},
        {"[\"iota\", 99999999999999999999]", STEPC_ERR_INPUT, "too big"},
        {"{}", STEPC_ERR_INPUT, "call 2 does not start with a name"},
        {"[\"fft\", 0]", STEPC_ERR_UNSUPPORTED, "has no operation 'fft'"},
        {"[\"add\", 0]", STEPC_ERR_INPUT, "add takes 2 arguments, not 1"},
        {"[\"add\", 0, 1]", STEPC_ERR_INPUT, "argument 2 of add is not valid"},
        {"[\"neg\", 2]", STEPC_ERR_INPUT, "an earlier call that has a result"},
        {"[\"neg\", -1]", STEPC_ERR_INPUT, "an earlier call that has a result"},
        {"[\"concat\", [0, 1], 0]", STEPC_ERR_INPUT, "earlier calls that have results"},
        {"[\"concat\", [], 0]", STEPC_ERR_INPUT, "at least one value"},
        {"[\"softmax\", 0, 4294967296]", STEPC_ERR_INPUT, "it must be an axis"},
        {"[\"iota\", 2.5]", STEPC_ERR_INPUT, "it must be a size"},
        {"[\"iota\", [1, 256]]", STEPC_ERR_INPUT, "it must be a size"},
        {"[\"iota\", -1048576]", STEPC_ERR_SHAPE, "at least 1"},
        {"[\"cast\", 0, \"float16\"]", STEPC_ERR_INPUT, "float32, float64, int64 or bool"},
        {"[\"uniform\", [1, 1, 1, 1, 1, 1, 1, 1, 1]]", STEPC_ERR_SHAPE, "9 axes"},
        {"[\"uniform\", [4294967296, 4294967296]]", STEPC_ERR_SHAPE, "too many elements"},
        {"[\"pop_scope\"]", STEPC_ERR_INPUT, "has no stepc_push_scope"},
    };
    rig *r = *context;
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        const char *calls[] = {"[\"input\", \"x\", \"float32\", [3]]", "[\"output\", \"y\", 0]",
                               cases[i].call, "[\"a later error is not reported\"]"};
        run_script(r, calls, STEPC_COUNT(calls));
        rig_expect_refusal(r, cases[i].status, cases[i].message);
    }
}

static void scopes_cannot_nest_without_end(void **context)
{
    rig *r = *context;
    stepc_script *script = stepc_script_create(r->g);
    for (int i = 0; i < 1000; i++)
        stepc_script_call(script, "[\"push_scope\", \"layer\"]");
    stepc_script_free(script);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "is longer than 4096 bytes");
}

static void a_value_of_another_graph_is_refused(void **context)
{
    rig *r = *context;
    stepc_graph *other = stepc_graph_create();
    stepc_script *script = stepc_script_create(r->g);
    stepc_script_add(script, stepc_constant(other, 1));
    assert_null(stepc_script_call(script, "[\"neg\", 0]"));
    stepc_script_free(script);
    stepc_graph_free(other);
    rig_expect_refusal(r, STEPC_ERR_INPUT, "another graph");
}

static void a_missing_script_or_graph_builds_nothing(void **unused)
{
    (void)unused;
    stepc_script *scripts[] = {NULL, stepc_script_create(NULL)};
    for (size_t i = 0; i < STEPC_COUNT(scripts); i++) {
        stepc_script_add(scripts[i], NULL);
        assert_null(stepc_script_call(scripts[i], "[\"constant\", 1]"));
        stepc_script_free(scripts[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(elementwise_calls_reach_their_builders),
        RIG_TEST(arguments_reach_their_builders_in_order),
        RIG_TEST(effects_take_numbers_and_take_effect),
        RIG_TEST(a_bad_call_names_its_cause),
        RIG_TEST(scopes_cannot_nest_without_end),
        RIG_TEST(a_value_of_another_graph_is_refused),
        cmocka_unit_test(a_missing_script_or_graph_builds_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
