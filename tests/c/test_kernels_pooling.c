#include <math.h>
#include <stdio.h>

#include "runtime/machine.h"
#include "support/kernel_check.h"
#include "support/test.h"

static stepc_problem pooling(int64_t batch, int64_t channels, stepc_window_axis height,
                             stepc_window_axis width)
{
    return (stepc_problem){.window = {batch, channels, channels, 1, height, width, {0}}};
}

static void check_all_kinds(const char *why, stepc_problem problem)
{
    for (problem.kind = STEPC_KERNEL_MAX_POOL; problem.kind <= STEPC_KERNEL_SUM_POOL_GRAD;
         problem.kind++)
        check_kernel(why, problem);
}

static void test_layer_shapes(void **state)
{
    (void)state;
    static const struct {
        const char *why;
        int64_t batch, channels, height, width, taps, stride, dilation, padding;
    } cases[] = {
        {"overlapping windows that straddle bands", 1, 64, 51, 44, 3, 2, 1, 1},
        {"dilated windows that straddle bands", 1, 70, 50, 36, 2, 1, 2, 1},
        {"the whole image, in several blocks of channels", 2, 530, 7, 7, 7, 7, 1, 0},
        {"rows and columns that no window reads", 2, 19, 11, 11, 2, 4, 1, 0},
        {"windows wholly in the padding", 1, 5, 3, 3, 2, 1, 1, 4},
        {"no outputs", 2, 4, 2, 2, 3, 1, 1, 0},
        {"empty batch", 0, 4, 5, 5, 3, 1, 1, 1},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_window_axis axes[2];
        for (int a = 0; a < 2; a++)
            axes[a] = window_axis(a ? cases[i].width : cases[i].height, cases[i].taps,
                                  cases[i].stride, cases[i].dilation, cases[i].padding);
        check_all_kinds(cases[i].why, pooling(cases[i].batch, cases[i].channels, axes[0], axes[1]));
    }
}

static void test_random_shapes(void **state)
{
    (void)state;
    for (int i = 0; i < 50; i++) {
        uint64_t seed = i;
        int64_t batch = random_between(&seed, 1, 3), channels = random_between(&seed, 1, 90);
        stepc_window_axis height = random_axis(&seed, 12, 4), width = random_axis(&seed, 12, 4);
        char why[32];
        (void)snprintf(why, sizeof why, "seed %d", i);
        check_all_kinds(why, pooling(batch, channels, height, width));
    }
}

/* The expected values are PyTorch's. */
static void test_maxima_that_are_not_finite(void **state)
{
    (void)state;
    static const struct {
        float x[3], y, dx[3];
    } cases[] = {
        {{1, NAN, 3}, NAN, {0, 5, 0}},
        {{NAN, INFINITY, 3}, NAN, {5, 0, 0}},
        {{NAN, 2, NAN}, NAN, {0, 0, 5}},
        {{1, INFINITY, INFINITY}, INFINITY, {0, 5, 0}},
        {{-INFINITY, -INFINITY, -INFINITY}, -INFINITY, {5, 0, 0}},
    };
    const stepc_caches caches = stepc_machine_caches();
    stepc_problem problem = pooling(1, 1, window_axis(1, 1, 1, 1, 0), window_axis(3, 5, 1, 1, 1));
    const stepc_kernel_set *set;
    for (int s = 0; (set = stepc_machine_kernel_set(s)); s++) {
        for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
            float dy = 5, y, dx[3];
            problem.kind = STEPC_KERNEL_MAX_POOL;
            set->run(&problem, &caches,
                     &(stepc_kernel_call){.operands = {cases[i].x}, .output = &y});
            assert_true(isnan(cases[i].y) ? isnan(y) : y == cases[i].y);
            problem.kind = STEPC_KERNEL_MAX_POOL_GRAD;
            set->run(&problem, &caches,
                     &(stepc_kernel_call){.operands = {cases[i].x, &dy}, .output = dx});
            assert_memory_equal(dx, cases[i].dx, sizeof dx);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_layer_shapes),
        cmocka_unit_test(test_random_shapes),
        cmocka_unit_test(test_maxima_that_are_not_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
