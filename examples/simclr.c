/* Learns features without labels: two views of each image go through one backbone, and NT-Xent
 * draws them together. The last batch is short, and needs no other program. */
#include <stdio.h>
#include <stdlib.h>

#include <stepc/stepc.h>

#include "synthetic.h"

#define BATCH 16
#define STEPS 30

static stepc_value *build_loss(stepc_graph *g)
{
    stepc_value *views[2];
    views[0] = stepc_input(g, "first", STEPC_F32, IMAGES);
    views[1] = stepc_input(g, "second", STEPC_F32, IMAGES);
    stepc_value *x = stepc_concat(g, views, 2, 0);
    x = stepc_model(g, "resnet8", x, (stepc_model_options){.classes = 0, .training = true});
    x = stepc_projection_head(g, "projection", x, (stepc_projection_options){0});
    stepc_contrast contrast = stepc_nt_xent(g, x, /* temperature */ 0.2);
    stepc_output(g, "accuracy", contrast.accuracy);
    return contrast.loss;
}

/* The same stripes under other noise. */
static void draw_views(float *first, float *second, int count)
{
    for (int i = 0; i < count; i++) {
        float across = 2 * noise(), down = 2 * noise();
        draw_stripes(first + i * IMAGE_FLOATS, across, down);
        draw_stripes(second + i * IMAGE_FLOATS, across, down);
    }
}

int main(void)
{
    static float first[BATCH * IMAGE_FLOATS], second[BATCH * IMAGE_FLOATS];

    stepc_graph *g = stepc_graph_create();
    stepc_state *state = stepc_state_create(/* seed */ 1);
    stepc_lars_options lars = {
        .update = {.rate = 0.5, .weight_decay = 1e-6, .decay_skips_biases_and_norms = true},
        .momentum = 0.9,
        .trust_coeff = 0.01,
        .always_adapt = true};
    stepc_step_options options = {.loss = build_loss(g), .optimizer = stepc_lars(&lars)};

    stepc_error err;
    stepc_step *step = NULL;
    stepc_status status = stepc_compile(g, state, &options, &step, &err);
    for (int i = 1; i <= STEPS && status == STEPC_OK; i++) {
        int batch = i < STEPS ? BATCH : BATCH - 3;
        draw_views(first, second, batch);
        status = stepc_step_run(step, batch, (const void *[]){first, second}, 2, &err);
        if (status == STEPC_OK && (i == 1 || i % 10 == 0))
            printf("step %d, batch of %d: loss %.3f, contrastive accuracy %.2f\n", i, batch,
                   stepc_step_loss(step), *(const float *)stepc_step_output(step, "accuracy"));
    }
    if (status != STEPC_OK)
        fprintf(stderr, "error: %s\n", err.message);
    bool learnt = status == STEPC_OK && stepc_step_loss(step) < 1.5; /* Chance is log(25) = 3.2. */

    stepc_step_free(step);
    stepc_state_free(state);
    stepc_graph_free(g);
    return learnt ? EXIT_SUCCESS : EXIT_FAILURE;
}
