#include "train/classifier.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/common.h"
#include "stepc/nn.h"
#include "stepc/optim.h"
#include "train/progress.h"

stepc_status stepc_classifier_init(stepc_classifier *classifier, const stepc_settings *settings,
                                   stepc_error *err)
{
    int threads = settings->threads > 0 ? (int)settings->threads : stepc_default_threads();
    *classifier = (stepc_classifier){.settings = settings,
                                     .pool = stepc_pool_create(threads),
                                     .state = stepc_state_create((uint64_t)settings->seed)};
    if (!classifier->pool || !classifier->state)
        return stepc_fail(err, STEPC_ERR_MEMORY, "cannot start %d threads", threads);
    return STEPC_OK;
}

void stepc_classifier_free(stepc_classifier *classifier)
{
    stepc_batch_free(&classifier->batch);
    stepc_step_free(classifier->training);
    stepc_step_free(classifier->evaluation);
    stepc_state_free(classifier->state);
    stepc_pool_free(classifier->pool);
    stepc_origin_free(&classifier->origin);
}

/* Declares the inputs: the pixels, and in training the labels. */
static stepc_graph_values build_model(stepc_graph *g, const stepc_classifier *classifier,
                                      bool training)
{
    const stepc_config *config = &classifier->origin.config;
    const stepc_settings *settings = classifier->settings;
    stepc_extent size = config->preprocessing.size;
    stepc_value *pixels = stepc_input(
        g, "images", STEPC_F32, STEPC_SHAPE(STEPC_BATCH, size.height, size.width, STEPC_CHANNELS));
    stepc_value *labels =
        training ? stepc_input(g, "labels", STEPC_I64, STEPC_SHAPE(STEPC_BATCH)) : NULL;
    if (config->graph.file)
        return stepc_graph_model_build(&config->graph, g, pixels, labels, settings->smoothing);
    stepc_model_options options = {.classes = config->classes.count,
                                   .training = training,
                                   .drop = settings->drop,
                                   .drop_path = settings->drop_path};
    stepc_value *logits = stepc_model(g, config->model.name,
                                      stepc_permute(g, pixels, STEPC_AXES(0, 3, 1, 2)), options);
    return (stepc_graph_values){
        .logits = logits,
        .loss = training ? stepc_cross_entropy(g, logits, labels, settings->smoothing) : NULL};
}

static stepc_status declare_built_in(stepc_classifier *classifier, stepc_error *err)
{
    const stepc_config *config = &classifier->origin.config;
    stepc_graph *g = stepc_graph_create();
    build_model(g, classifier, false);
    stepc_status status = stepc_state_declare(classifier->state, g, err);
    stepc_graph_free(g);
    stepc_extent size = config->preprocessing.size;
    if (status == STEPC_ERR_SHAPE)
        return stepc_fail(err, status,
                          "%s needs a larger --img-size than %" PRId64 "x%" PRId64 ": %s",
                          config->model.name, size.width, size.height, err->message);
    return status;
}

static stepc_status load_weights(stepc_classifier *classifier, bool may_replace_head,
                                 stepc_error *err)
{
    const stepc_origin *origin = &classifier->origin;
    const stepc_graph_model *graph = &origin->config.graph;
    stepc_load_options options = {.head = may_replace_head ? origin->config.model.head : NULL,
                                  .always_replace_head = origin->has_other_classes};
    if (graph->file) {
        /* Other weights go over the file's own, whose head then serves as the new one. */
        bool has_own = graph->description->has_weights;
        STEPC_TRY(stepc_graph_file_load(graph->file, classifier->state,
                                        has_own ? NULL : origin->weights_path, err));
        if (!has_own || origin->uses_graph_weights)
            return STEPC_OK;
        options.aliases = graph->description->aliases;
        options.alias_count = graph->description->alias_count;
    }
    return stepc_weights_load(classifier->state, origin->weights_path, &options,
                              &classifier->loaded, err);
}

stepc_status stepc_classifier_build(stepc_classifier *classifier, bool may_replace_head,
                                    stepc_error *err)
{
    const stepc_origin *origin = &classifier->origin;
    if (!origin->config.graph.file)
        STEPC_TRY(declare_built_in(classifier, err));
    if (!origin->weights_path)
        return STEPC_OK;
    stepc_status status = load_weights(classifier, may_replace_head, err);
    if (status != STEPC_OK)
        return stepc_fail(err, status, "cannot load weights into %s: %s", origin->config.model.name,
                          err->message);
    return STEPC_OK;
}

void stepc_classifier_note_model(const stepc_classifier *classifier)
{
    const stepc_origin *origin = &classifier->origin;
    const stepc_load_report *loaded = &classifier->loaded;
    if (origin->config.graph.file)
        stepc_graph_model_note(&origin->config.graph, classifier->settings);
    if (origin->weights_path)
        stepc_note("starting from %s", origin->weights_path);
    if (loaded->head_replaced && loaded->file_classes == 0)
        stepc_note("the weights have no head, so '%s' is new", origin->config.model.head);
    else if (loaded->head_replaced && loaded->file_classes == origin->config.classes.count)
        stepc_note(
            "replaced the head '%s' by a new one, because the run's classes have other names",
            origin->config.model.head);
    else if (loaded->head_replaced)
        stepc_note("replaced the head '%s' of %" PRId64 " classes by a new one of %" PRId64,
                   origin->config.model.head, loaded->file_classes, origin->config.classes.count);
}

static stepc_status compile_and_free(stepc_classifier *classifier, stepc_graph *g,
                                     stepc_step_options options, stepc_step **step,
                                     stepc_error *err)
{
    const stepc_settings *settings = classifier->settings;
    options.device = settings->device;
    options.threads = settings->threads > 0 ? (int)settings->threads : 0;
    stepc_status status = stepc_compile(g, classifier->state, &options, step, err);
    stepc_graph_free(g);
    return status;
}

stepc_status stepc_classifier_compile_evaluation(stepc_classifier *classifier, stepc_error *err)
{
    stepc_graph *g = stepc_graph_create();
    stepc_output(g, "logits", build_model(g, classifier, false).logits);
    return compile_and_free(classifier, g, (stepc_step_options){0}, &classifier->evaluation, err);
}

static bool uses_cosine(const stepc_settings *settings)
{
    return strcmp(settings->sched, "cosine") == 0;
}

stepc_status stepc_classifier_compile_training(stepc_classifier *classifier, stepc_error *err)
{
    const stepc_settings *settings = classifier->settings;
    stepc_update_options update = {.rate = settings->lr,
                                   .schedule = {.kind = uses_cosine(settings)
                                                            ? STEPC_SCHEDULE_COSINE
                                                            : STEPC_SCHEDULE_CONSTANT,
                                                .total_steps = 1},
                                   .weight_decay = settings->weight_decay,
                                   .decay_skips_biases_and_norms = true};
    stepc_adamw_options adamw = {.update = update};
    stepc_sgd_options sgd = {.update = update,
                             .momentum = settings->momentum,
                             .nesterov = strcmp(settings->opt, "nesterov") == 0};

    stepc_graph *g = stepc_graph_create();
    stepc_step_options options = {
        .loss = build_model(g, classifier, true).loss,
        .optimizer = strcmp(settings->opt, "adamw") == 0 ? stepc_adamw(&adamw) : stepc_sgd(&sgd)};
    classifier->training_compiles++;
    return compile_and_free(classifier, g, options, &classifier->training, err);
}

stepc_status stepc_classifier_set_epoch_length(stepc_classifier *classifier, int64_t steps,
                                               stepc_error *err)
{
    const stepc_settings *settings = classifier->settings;
    if (uses_cosine(settings))
        STEPC_TRY(stepc_state_set(classifier->state, "optimizer.total_steps",
                                  (double)settings->epochs * (double)steps, err));
    return stepc_state_set(classifier->state, "optimizer.warmup_steps",
                           round(settings->warmup_epochs * (double)steps), err);
}

/* A graph may hold only from some batch size on. Smaller batches run with spare images. */
static int64_t padded_for_evaluation(const stepc_classifier *classifier, int64_t count)
{
    int64_t minimum = stepc_step_report(classifier->evaluation)->minimum_batch;
    return count > minimum ? count : minimum;
}

static stepc_status reserve(stepc_classifier *classifier, int64_t training_batch,
                            int64_t evaluation_batch, stepc_error *err)
{
    if (training_batch > 0)
        STEPC_TRY(stepc_step_reserve(classifier->training, training_batch, err));
    if (evaluation_batch > 0)
        STEPC_TRY(stepc_step_reserve(classifier->evaluation, evaluation_batch, err));
    return stepc_batch_create(&classifier->batch,
                              training_batch > evaluation_batch ? training_batch : evaluation_batch,
                              classifier->origin.config.preprocessing.size, err);
}

stepc_status stepc_classifier_reserve(stepc_classifier *classifier, int64_t training_batch,
                                      int64_t evaluation_batch, stepc_error *err)
{
    if (evaluation_batch > 0)
        evaluation_batch = padded_for_evaluation(classifier, evaluation_batch);
    classifier->evaluation_batch = evaluation_batch;
    stepc_status status = reserve(classifier, training_batch, evaluation_batch, err);
    if (status == STEPC_ERR_MEMORY)
        return stepc_fail(err, status, "%s (see --batch-size and --img-size)", err->message);
    return status;
}

stepc_status stepc_classifier_train(stepc_classifier *classifier, stepc_error *err)
{
    const stepc_batch *batch = &classifier->batch;
    const void *inputs[] = {batch->images, batch->labels};
    return stepc_step_run(classifier->training, batch->count, inputs, STEPC_COUNT(inputs), err);
}

stepc_status stepc_classifier_infer(stepc_classifier *classifier, const float **logits,
                                    stepc_error *err)
{
    const stepc_batch *batch = &classifier->batch;
    const void *inputs[] = {batch->images};
    STEPC_TRY(stepc_step_run(classifier->evaluation,
                             padded_for_evaluation(classifier, batch->count), inputs,
                             STEPC_COUNT(inputs), err));
    *logits = stepc_step_output(classifier->evaluation, "logits");
    for (int64_t i = 0; i < batch->count * classifier->origin.config.classes.count; i++)
        if (!isfinite((*logits)[i]))
            return stepc_fail(err, STEPC_ERR_NUMERIC, "the model's outputs are not finite");
    return STEPC_OK;
}

static bool is_finite(const stepc_tensor *tensor)
{
    for (int64_t i = 0; tensor->dtype == STEPC_F32 && i < tensor->count; i++)
        if (!isfinite(((const float *)tensor->data)[i]))
            return false;
    return true;
}

stepc_status stepc_classifier_check_weights(stepc_classifier *classifier, stepc_error *err)
{
    for (size_t i = 0; i < stepc_state_count(classifier->state); i++) {
        const stepc_tensor *tensor = stepc_state_at(classifier->state, i);
        if (tensor->role & STEPC_ROLES_MODEL && !is_finite(tensor))
            return stepc_fail(err, STEPC_ERR_NUMERIC, "'%s' is not finite", tensor->name);
    }
    /* Weights can be finite and yet so large that every output overflows. */
    const float *logits;
    classifier->batch.count = 1;
    return stepc_classifier_infer(classifier, &logits, err);
}

double stepc_classifier_rate(const stepc_classifier *classifier)
{
    return *(const double *)stepc_step_output(classifier->training, "optimizer.current_rate");
}
