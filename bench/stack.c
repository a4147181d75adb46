/* Times training steps of a stack of residual blocks, to show how costs grow with depth and batch.
 * Prints JSON like `stepc bench`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <stepc/stepc.h>

enum {
    CHANNELS = 64,
    CLASSES = 10,
    MAX_ARGUMENT = 4096
};

typedef struct {
    int64_t blocks, batch, side, steps;
} job;

static stepc_value *normalized_convolution(stepc_graph *g, const char *name, stepc_value *x)
{
    stepc_convolution_options options = {
        .kernel = {3, 3}, .conv.padding = {1, 1}, .weights.no_bias = true};
    stepc_push_scope(g, "%s", name);
    x = stepc_convolution(g, "conv", x, CHANNELS, options);
    x = stepc_batch_norm(g, "norm", x, (stepc_batch_norm_options){.training = true});
    stepc_pop_scope(g);
    return x;
}

static stepc_value *build_loss(stepc_graph *g, job j)
{
    stepc_value *x =
        stepc_input(g, "images", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, 3, j.side, j.side));
    stepc_value *labels = stepc_input(g, "labels", STEPC_I64, STEPC_SHAPE(STEPC_BATCH));
    x = stepc_relu(g, normalized_convolution(g, "stem", x));
    for (int64_t i = 0; i < j.blocks; i++) {
        stepc_push_scope(g, "blocks.%" PRId64, i);
        stepc_value *branch = stepc_relu(g, normalized_convolution(g, "first", x));
        x = stepc_relu(g, stepc_add(g, x, normalized_convolution(g, "second", branch)));
        stepc_pop_scope(g);
    }
    x = stepc_mean(g, x, STEPC_AXES(2, 3), false);
    x = stepc_linear(g, "head", x, CLASSES, (stepc_weight_options){0});
    return stepc_cross_entropy(g, x, labels, 0);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static stepc_status time_steps(stepc_step *step, job j, const void *const *inputs, stepc_error *err)
{
    double times[MAX_ARGUMENT] = {0};
    /* The first step also pays for touching the arena's pages. */
    stepc_status status = stepc_step_run(step, j.batch, inputs, 2, err);
    for (int64_t i = 0; status == STEPC_OK && i < j.steps; i++) {
        double start = now();
        status = stepc_step_run(step, j.batch, inputs, 2, err);
        times[i] = now() - start;
    }
    if (status != STEPC_OK)
        return status;
    qsort(times, (size_t)j.steps, sizeof *times, compare_times);
    const stepc_report *report = stepc_step_report(step);
    printf("{\"step_seconds\": %g, \"compile_seconds\": %g, \"arena_bytes\": %" PRId64
           ", \"flops_per_step\": %.0f}\n",
           (times[(j.steps - 1) / 2] + times[j.steps / 2]) / 2, report->compile_seconds,
           report->arena_bytes, report->flops);
    return STEPC_OK;
}

static bool measure(job j, const void *const *inputs)
{
    stepc_graph *g = stepc_graph_create();
    stepc_state *state = stepc_state_create(0);
    stepc_sgd_options sgd = {.update.rate = 1e-3, .momentum = 0.9};
    stepc_step_options options = {.loss = build_loss(g, j), .optimizer = stepc_sgd(&sgd)};
    stepc_step *step = NULL;
    stepc_error err;
    bool succeeded = stepc_compile(g, state, &options, &step, &err) == STEPC_OK &&
                     time_steps(step, j, inputs, &err) == STEPC_OK;
    if (!succeeded)
        fprintf(stderr, "error: %s\n", err.message);
    stepc_step_free(step);
    stepc_state_free(state);
    stepc_graph_free(g);
    return succeeded;
}

static bool parse(const char *text, int64_t *value)
{
    char *end;
    *value = strtoll(text, &end, 10);
    return !*end && *value >= 1 && *value <= MAX_ARGUMENT;
}

int main(int argc, char **argv)
{
    job j;
    if (argc != 5 || !parse(argv[1], &j.blocks) || !parse(argv[2], &j.batch) ||
        !parse(argv[3], &j.side) || !parse(argv[4], &j.steps)) {
        fprintf(stderr, "usage: bench_stack BLOCKS BATCH PIXELS STEPS, each from 1 to %d\n",
                MAX_ARGUMENT);
        return 2;
    }
    int64_t values = j.batch * 3 * j.side * j.side;
    float *images = calloc((size_t)values, sizeof *images);
    int64_t labels[MAX_ARGUMENT];
    if (!images) {
        fputs("error: out of memory for the images\n", stderr);
        return EXIT_FAILURE;
    }
    for (int64_t i = 0; i < values; i++)
        images[i] = (float)(i * 7919 % 251) / 125 - 1;
    for (int64_t i = 0; i < j.batch; i++)
        labels[i] = i % CLASSES;
    bool succeeded = measure(j, (const void *[]){images, labels});
    free(images);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
