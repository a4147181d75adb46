#include <stdio.h>

#include "support/kernel_check.h"
#include "support/test.h"

static stepc_window_problem depthwise(int64_t batch, int64_t channels, stepc_window_axis height,
                                      stepc_window_axis width)
{
    return (stepc_window_problem){batch, channels, channels, channels, height, width, {0}};
}

static void test_layer_shapes(void **state)
{
    (void)state;
    static const struct {
        const char *why;
        int64_t batch, channels, size, taps, stride, dilation, padding;
    } cases[] = {
        {"several bands, tiles and partial sums", 2, 16, 35, 7, 1, 1, 3},
        {"several slices and a channel tail", 5, 150, 7, 7, 1, 1, 3},
        {"strided bands that start on odd rows", 1, 8, 66, 3, 2, 1, 1},
        {"one channel", 2, 1, 9, 3, 1, 1, 1},
        {"one tap", 2, 20, 5, 1, 1, 1, 0},
        {"large window", 1, 17, 14, 13, 1, 1, 6},
        {"window wider than the image", 2, 24, 2, 7, 1, 1, 3},
        {"dilation beyond the image", 1, 16, 6, 3, 1, 12, 12},
        {"stride and dilation with a common factor", 1, 9, 17, 3, 4, 2, 2},
        {"stride beyond the image", 3, 7, 3, 2, 5, 1, 0},
        {"bands wholly in the padding", 2, 4, 3, 2, 1, 1, 20},
        {"no outputs", 2, 4, 2, 3, 1, 1, 0},
        {"empty image", 2, 4, 0, 3, 1, 1, 2},
        {"empty batch", 0, 4, 5, 3, 1, 1, 1},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_window_axis axis = window_axis(cases[i].size, cases[i].taps, cases[i].stride,
                                             cases[i].dilation, cases[i].padding);
        check_all_passes(cases[i].why, depthwise(cases[i].batch, cases[i].channels, axis, axis),
                         "OIHW");
    }
}

static void test_every_register_tile(void **state)
{
    (void)state;
    static const int64_t outputs[] = {7, 16, 27};
    for (size_t i = 0; i < STEPC_COUNT(outputs); i++) {
        for (int64_t stride = 1; stride <= 3; stride++) {
            for (int64_t taps = 1; taps <= 7; taps += 2) {
                char why[64];
                (void)snprintf(why, sizeof why, "%d outputs, %d taps, stride %d", (int)outputs[i],
                               (int)taps, (int)stride);
                stepc_window_axis width =
                    window_axis(outputs[i] * stride, taps, stride, 1, taps / 2);
                check_all_passes(why, depthwise(1, 21, window_axis(3, 2, 1, 1, 1), width), "HWIO");
            }
        }
    }
}

static void test_random_shapes(void **state)
{
    (void)state;
    static const char *const orders[] = {"OIHW", "HWIO", "WOIH"};
    for (int i = 0; i < 60; i++) {
        uint64_t seed = i;
        int64_t batch = random_between(&seed, 1, 3), channels = random_between(&seed, 1, 80);
        stepc_window_axis height = random_axis(&seed, 40, 5), width = random_axis(&seed, 18, 7);
        char why[32];
        (void)snprintf(why, sizeof why, "seed %d", i);
        check_all_passes(why, depthwise(batch, channels, height, width),
                         orders[i % STEPC_COUNT(orders)]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_layer_shapes),
        cmocka_unit_test(test_every_register_tile),
        cmocka_unit_test(test_random_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
