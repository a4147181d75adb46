/* Trains in float16 with AdamW on the backbone and SGD on the head, each on its own schedule, with
 * clipping and accumulation. One loss scale serves both, and an overflow skips both. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <stepc/stepc.h>

#include "synthetic.h"

#define MICRO_BATCH 4
#define ACCUMULATE 2
#define UPDATES 20

static stepc_value *build_loss(stepc_graph *g)
{
    stepc_value *images = stepc_input(g, "images", STEPC_F32, IMAGES);
    stepc_value *labels = stepc_input(g, "labels", STEPC_I64, STEPC_SHAPE(STEPC_BATCH));
    stepc_model_options options = {.classes = CLASSES, .training = true};
    return stepc_cross_entropy(g, stepc_model(g, "resnet8", images, options), labels, 0);
}

static void show_progress(const stepc_step *step)
{
    const stepc_report *report = stepc_step_report(step);
    const double *backbone_rate = stepc_step_output(step, "optimizer.current_rate");
    const double *head_rate = stepc_step_output(step, "optimizer.0.current_rate");
    printf("update %" PRId64 ": loss %.3f, rates %.2g and %.2g, loss scale %g\n", report->updates,
           stepc_step_loss(step), *backbone_rate, *head_rate, report->loss_scale);
}

int main(void)
{
    static float images[MICRO_BATCH * IMAGE_FLOATS];
    int64_t labels[MICRO_BATCH];

    stepc_schedule cosine = {
        .kind = STEPC_SCHEDULE_COSINE, .warmup_steps = 2, .total_steps = UPDATES};
    stepc_schedule halving = {.kind = STEPC_SCHEDULE_STEP, .decay_rate = 0.5, .decay_steps = 8};
    stepc_adamw_options adamw = {.update = {.rate = 0.01, .schedule = cosine}};
    stepc_sgd_options sgd = {.update = {.rate = 0.1, .schedule = halving}, .momentum = 0.9};
    stepc_optimizer_group head = {STEPC_PATTERNS("fc.*"), stepc_sgd(&sgd)};
    stepc_several_options both = {.groups = &head, .count = 1, .rest = stepc_adamw(&adamw)};

    stepc_graph *g = stepc_graph_create();
    stepc_state *state = stepc_state_create(/* seed */ 1);
    stepc_step_options options = {.loss = build_loss(g),
                                  .optimizer = stepc_several_optimizers(&both),
                                  .precision = STEPC_PRECISION_F16,
                                  .clip = {.limit = 1, .mode = STEPC_CLIP_NORM},
                                  .accumulate = ACCUMULATE};

    stepc_error err;
    stepc_step *step = NULL;
    stepc_status status = stepc_compile(g, state, &options, &step, &err);
    while (status == STEPC_OK && stepc_step_report(step)->updates < UPDATES) {
        draw_batch(images, labels, MICRO_BATCH);
        status = stepc_step_run(step, MICRO_BATCH, (const void *[]){images, labels}, 2, &err);
        const stepc_report *report = stepc_step_report(step);
        if (status == STEPC_OK && report->updated && report->updates % 5 == 0)
            show_progress(step);
    }
    if (status != STEPC_OK)
        fprintf(stderr, "error: %s\n", err.message);
    bool learnt = status == STEPC_OK && stepc_step_loss(step) < 0.3;

    stepc_step_free(step);
    stepc_state_free(state);
    stepc_graph_free(g);
    return learnt ? EXIT_SUCCESS : EXIT_FAILURE;
}
