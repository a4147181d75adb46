/* Trains a ConvNeXt with drop path and layer scale. Compiling succeeds only if the loss reaches
 * every parameter, the depthwise filters too, and the result serves every batch size. */
#include <stdio.h>
#include <stdlib.h>

#include <stepc/stepc.h>

#include "synthetic.h"

#define LARGEST_BATCH 8
#define STEPS 20

static stepc_value *build_loss(stepc_graph *g)
{
    stepc_value *images = stepc_input(g, "images", STEPC_F32, IMAGES);
    stepc_value *labels = stepc_input(g, "labels", STEPC_I64, STEPC_SHAPE(STEPC_BATCH));
    stepc_model_options options = {.classes = CLASSES, .training = true, .drop_path = 0.1};
    return stepc_cross_entropy(g, stepc_model(g, "convnext_atto", images, options), labels, 0);
}

int main(void)
{
    static float images[LARGEST_BATCH * IMAGE_FLOATS];
    int64_t labels[LARGEST_BATCH];

    stepc_graph *g = stepc_graph_create();
    stepc_state *state = stepc_state_create(/* seed */ 1);
    stepc_adamw_options adamw = {
        .update = {.rate = 1e-3, .weight_decay = 0.05, .decay_skips_biases_and_norms = true}};
    stepc_step_options options = {.loss = build_loss(g), .optimizer = stepc_adamw(&adamw)};

    stepc_error err;
    stepc_step *step = NULL;
    stepc_status status = stepc_compile(g, state, &options, &step, &err);
    for (int i = 1; i <= STEPS && status == STEPC_OK; i++) {
        int batch = LARGEST_BATCH - i % 3;
        draw_batch(images, labels, batch);
        status = stepc_step_run(step, batch, (const void *[]){images, labels}, 2, &err);
        if (status == STEPC_OK && i % 5 == 0)
            printf("step %d, batch of %d: loss %.3f\n", i, batch, stepc_step_loss(step));
    }
    if (status != STEPC_OK)
        fprintf(stderr, "error: %s\n", err.message);
    bool learnt = status == STEPC_OK && stepc_step_loss(step) < 0.5;

    stepc_step_free(step);
    stepc_state_free(state);
    stepc_graph_free(g);
    return learnt ? EXIT_SUCCESS : EXIT_FAILURE;
}
