/* The reference device's gradients against the slope of its own loss. */

#include <math.h>
#include <stdio.h>

#include "base/threefry.h"
#include "support/random_graph.h"
#include "support/test.h"

enum {
    BATCH = 2
};
static const double step_size = 0x1p-16, tolerance = 1e-6;

typedef struct {
    const random_graph *random;
    random_step compiled;
    stepc_state *start;     /* Every run begins here. */
    stepc_state *gradients; /* What a run from there leaves. */
} probe;

static float moved(const stepc_tensor *parameter, int64_t i, double distance)
{
    double direction = 2 * stepc_bits_to_unit(stepc_threefry(0, 0, (uint32_t)i)) - 1;
    return (float)(((const float *)parameter->data)[i] + distance * direction);
}

static double loss_after_moving(const probe *p, const stepc_tensor *parameter, double distance)
{
    copy_state(p->compiled.state, p->start);
    float *values = stepc_state_find(p->compiled.state, parameter->name)->data;
    for (int64_t i = 0; i < parameter->count; i++)
        values[i] = moved(parameter, i, distance);
    random_step_run(p->random, &p->compiled, BATCH);
    return *(const double *)stepc_step_output(p->compiled.step, "exact loss");
}

static void check_parameter(const probe *p, const stepc_tensor *parameter)
{
    char name[64];
    snprintf(name, sizeof name, "gradient/%s", parameter->name);
    const float *gradient = stepc_state_find(p->gradients, name)->data;

    /* The move is taken as float32 rounded it. The scale has a floor for gradients that are 0. */
    double predicted = 0, scale = step_size / 10;
    for (int64_t i = 0; i < parameter->count; i++) {
        double move = (double)moved(parameter, i, step_size) - moved(parameter, i, -step_size);
        predicted += gradient[i] * move;
        scale += fabs(gradient[i] * move);
    }
    double measured =
        loss_after_moving(p, parameter, step_size) - loss_after_moving(p, parameter, -step_size);
    if (!(fabs(measured - predicted) <= tolerance * scale)) {
        fputs(stepc_text_string(&p->random->listing), stderr);
        fail_msg("%s predicts a change of %.9g, but the loss changed by %.9g", name, predicted,
                 measured);
    }
}

static void check_graph(const random_graph *random)
{
    random_step untouched = random_step_create(random, "reference", 1);
    random_step ran = random_step_create(random, "reference", 1);
    random_step_run(random, &ran, BATCH);
    probe p = {random, random_step_create(random, "reference", 1), untouched.state, ran.state};

    for (size_t i = 0; i < stepc_state_count(p.start); i++)
        if (stepc_state_at(p.start, i)->role == STEPC_ROLE_PARAMETER)
            check_parameter(&p, stepc_state_at(p.start, i));

    random_step_free(&p.compiled);
    random_step_free(&ran);
    random_step_free(&untouched);
}

static void test_gradients_predict_the_loss(void **unused)
{
    (void)unused;
    seed_range seeds = seeds_to_try(30);
    for (uint64_t seed = seeds.first; seed <= seeds.last; seed++) {
        random_graph *random = random_graph_create(seed, true);
        check_graph(random);
        random_graph_free(random);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_gradients_predict_the_loss)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
