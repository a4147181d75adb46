#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/float_mode.h"
#include "runtime/machine.h"
#include "sets/conversions.h"
#include "support/kernel_check.h"
#include "support/narrow_reference.h"
#include "support/test.h"

enum {
    VALUES = 1 << 16
};

extern const conversions conversions_avx512, conversions_avx2, conversions_neon,
    conversions_baseline, conversions_wide;

static const conversions *const builds[] = {
#if defined(__x86_64__)
    &conversions_avx512,
    &conversions_avx2,
#elif defined(__aarch64__)
    &conversions_neon,
#endif
    &conversions_baseline,
    &conversions_wide,
};

static bool can_run(const conversions *build)
{
    const stepc_kernel_set *set;
    for (int i = 0; (set = stepc_machine_kernel_set(i)); i++)
        if (strcmp(set->name, build->name) == 0)
            return true;
    return build == &conversions_wide;
}

static bool is_same(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* Narrows VALUES floats and widens them again, in every build, with and without flushing. */
static void expect_rounding(stepc_storage storage, const float *floats, const uint16_t *expected)
{
    static uint16_t narrowed[VALUES];
    static float widened[VALUES];
    static double values[VALUES];
    for (int i = 0; i < VALUES; i++)
        values[i] = reference_widen(storage, expected[i]);
    for (size_t run = 0; run < 2 * STEPC_COUNT(builds); run++) {
        const conversions *build = builds[run / 2];
        bool flushes = run % 2;
        if (!can_run(build))
            continue;
        uint64_t mode = stepc_float_mode_enter();
        if (!flushes)
            stepc_float_mode_restore(mode);
        build->narrow(storage, floats, narrowed, VALUES);
        build->widen(storage, expected, widened, VALUES);
        stepc_float_mode_restore(mode);
        for (int i = 0; i < VALUES; i++) {
            bool is_right = isnan(values[i]) ? isnan(reference_widen(storage, narrowed[i]))
                                             : narrowed[i] == expected[i];
            if (!is_right || !is_same(widened[i], values[i]))
                fail_msg("%s, storage %d, flushing %d: %a narrows to %#x for %#x, which widens to "
                         "%a for %a",
                         build->name, storage, flushes, floats[i], narrowed[i], expected[i],
                         widened[i], values[i]);
        }
    }
}

static void expect_reference(const float *floats)
{
    static uint16_t expected[VALUES];
    for (stepc_storage storage = STEPC_STORED_BF16; storage <= STEPC_STORED_F16; storage++) {
        for (int i = 0; i < VALUES; i++)
            expected[i] = reference_narrow(storage, floats[i]);
        expect_rounding(storage, floats, expected);
    }
}

static void test_every_value_survives(void **state)
{
    (void)state;
    static float floats[VALUES];
    static uint16_t halves[VALUES];
    for (stepc_storage storage = STEPC_STORED_BF16; storage <= STEPC_STORED_F16; storage++) {
        for (int i = 0; i < VALUES; i++) {
            halves[i] = (uint16_t)i;
            floats[i] = (float)reference_widen(storage, halves[i]);
        }
        expect_rounding(storage, floats, halves);
    }
}

/* Halfway from each value to the next, and one float to either side of that. */
static void test_every_tie(void **state)
{
    (void)state;
    static float floats[3][VALUES];
    static uint16_t expected[3][VALUES];
    for (stepc_storage storage = STEPC_STORED_BF16; storage <= STEPC_STORED_F16; storage++) {
        for (int i = 0; i < VALUES; i++) {
            uint16_t inner = isfinite(reference_widen(storage, (uint16_t)i)) ? i : 0;
            uint16_t outer = inner + 1;
            double value = reference_widen(storage, inner), next = reference_widen(storage, outer);
            double gap = isinf(next) ? value - reference_widen(storage, inner - 1) : next - value;
            float tie = (float)(value + gap / 2);
            floats[0][i] = nextafterf(tie, 0);
            expected[0][i] = inner;
            floats[1][i] = tie;
            expected[1][i] = inner % 2 ? outer : inner;
            floats[2][i] = nextafterf(tie, copysignf(INFINITY, tie));
            expected[2][i] = outer;
        }
        for (int side = 0; side < 3; side++)
            expect_rounding(storage, floats[side], expected[side]);
    }
}

/* Every sign and exponent. Among them are NaNs whose payload lies only in the dropped digits. */
static void test_floats_of_every_size(void **state)
{
    (void)state;
    static float floats[VALUES];
    static const uint32_t low_bits[][2] = {{0, 0}, {1, 1}, {0xFFFF, 0xFFFF}, {0, 0xFFFF}};
    uint64_t seed = 0;
    for (size_t row = 0; row < STEPC_COUNT(low_bits); row++) {
        for (uint32_t i = 0; i < VALUES; i++) {
            uint32_t bits =
                i << 16 | (uint32_t)random_between(&seed, low_bits[row][0], low_bits[row][1]);
            memcpy(&floats[i], &bits, sizeof bits);
        }
        expect_reference(floats);
    }
}

/* Anchors the reference to PyTorch's bits. */
static void test_known_values(void **state)
{
    (void)state;
    static const struct {
        float value;
        uint16_t bf16, f16;
    } cases[] = {
        {1, 0x3F80, 0x3C00},         {-0.0F, 0x8000, 0x8000},   {0.1F, 0x3DCD, 0x2E66},
        {65504, 0x4780, 0x7BFF},     {-65520, 0xC780, 0xFC00},  {0x1p-24F, 0x3380, 0x0001},
        {0x1p-133F, 0x0001, 0x0000}, {FLT_MAX, 0x7F80, 0x7C00},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        assert_int_equal(reference_narrow(STEPC_STORED_BF16, cases[i].value), cases[i].bf16);
        assert_int_equal(reference_narrow(STEPC_STORED_F16, cases[i].value), cases[i].f16);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_known_values),
        cmocka_unit_test(test_every_value_survives),
        cmocka_unit_test(test_every_tie),
        cmocka_unit_test(test_floats_of_every_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
