/* Fits y = sin(3x) with a small network, then prints how close it came. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <stepc/stepc.h>

#define POINTS 64
#define STEPS 500

static stepc_value *build_loss(stepc_graph *g)
{
    stepc_value *x = stepc_input(g, "x", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 1));
    stepc_value *y = stepc_input(g, "y", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 1));
    stepc_value *hidden = stepc_gelu(g, stepc_linear(g, "fc1", x, 32, (stepc_weight_options){0}));
    stepc_value *guess = stepc_linear(g, "fc2", hidden, 1, (stepc_weight_options){0});
    return stepc_mean_squared_error(g, guess, y);
}

int main(void)
{
    float x[POINTS], y[POINTS];
    for (int i = 0; i < POINTS; i++) {
        x[i] = 2.0F * (float)i / (POINTS - 1) - 1;
        y[i] = sinf(3 * x[i]);
    }

    /* Builders need no checks: the graph keeps its first error for stepc_compile to report. */
    stepc_graph *graph = stepc_graph_create();
    stepc_state *state = stepc_state_create(/* seed */ 1);
    stepc_schedule cosine = {.kind = STEPC_SCHEDULE_COSINE, .total_steps = STEPS};
    stepc_adamw_options adamw = {.update = {.rate = 0.05, .schedule = cosine}};
    stepc_step_options options = {.loss = build_loss(graph), .optimizer = stepc_adamw(&adamw)};

    stepc_error err;
    stepc_step *step = NULL;
    stepc_status status = stepc_compile(graph, state, &options, &step, &err);
    for (int i = 0; i < STEPS && status == STEPC_OK; i++)
        status = stepc_step_run(step, POINTS, (const void *[]){x, y}, 2, &err);

    bool fits = status == STEPC_OK && stepc_step_loss(step) < 1e-3;
    if (status == STEPC_OK)
        printf("mean squared error after %d steps: %.2g\n", STEPS, stepc_step_loss(step));
    else
        fprintf(stderr, "error: %s\n", err.message);

    stepc_step_free(step);
    stepc_state_free(state);
    stepc_graph_free(graph);
    return fits ? EXIT_SUCCESS : EXIT_FAILURE;
}
