/* Trains a normalizer-free network as its paper does: standardised weights in place of batch norm,
 * and adaptive gradient clipping of everything but the classifier. */
#include <stdio.h>
#include <stdlib.h>

#include <stepc/stepc.h>

#include "synthetic.h"

#define BATCH 4
#define STEPS 5

static stepc_value *build_loss(stepc_graph *g)
{
    stepc_value *images = stepc_input(g, "images", STEPC_F32, IMAGES);
    stepc_value *labels = stepc_input(g, "labels", STEPC_I64, STEPC_SHAPE(STEPC_BATCH));
    stepc_model_options options = {.classes = CLASSES, .training = true};
    return stepc_cross_entropy(g, stepc_model(g, "nf_resnet50", images, options), labels, 0);
}

int main(void)
{
    static float images[BATCH * IMAGE_FLOATS];
    int64_t labels[BATCH];

    stepc_graph *g = stepc_graph_create();
    stepc_state *state = stepc_state_create(/* seed */ 1);
    stepc_sgd_options sgd = {.update.rate = 0.005, .momentum = 0.9, .nesterov = true};
    stepc_step_options options = {
        .loss = build_loss(g),
        .optimizer = stepc_sgd(&sgd),
        .clip = {.limit = 0.01, .mode = STEPC_CLIP_ADAPTIVE, .except = STEPC_PATTERNS("head.fc.*")},
    };

    stepc_error err;
    stepc_step *step = NULL;
    stepc_status status = stepc_compile(g, state, &options, &step, &err);
    for (int i = 1; i <= STEPS && status == STEPC_OK; i++) {
        draw_batch(images, labels, BATCH);
        status = stepc_step_run(step, BATCH, (const void *[]){images, labels}, 2, &err);
        if (status == STEPC_OK)
            printf("step %d: loss %.3f\n", i, stepc_step_loss(step));
    }
    if (status != STEPC_OK)
        fprintf(stderr, "error: %s\n", err.message);
    bool learnt = status == STEPC_OK && stepc_step_loss(step) < 0.7; /* Chance is log(4) = 1.4. */

    stepc_step_free(step);
    stepc_state_free(state);
    stepc_graph_free(g);
    return learnt ? EXIT_SUCCESS : EXIT_FAILURE;
}
