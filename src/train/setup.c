#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "train/progress.h"
#include "train/recipe.h"
#include "train/training.h"

void stepc_training_free(stepc_training *job)
{
    stepc_classifier_free(&job->classifier);
    stepc_splits_free(&job->data);
    free(job->order);
}

/* A remainder too small to train on alone joins the batch before it. */
static stepc_status plan_batches(stepc_training *job, stepc_error *err)
{
    const stepc_classifier *classifier = &job->classifier;
    const stepc_config *config = &classifier->origin.config;
    int64_t samples = job->data.train.count;
    int64_t size = classifier->settings->batch_size;
    size = size < samples ? size : samples;
    int64_t minimum = stepc_step_report(classifier->training)->minimum_batch;
    if (size < minimum && config->graph.file)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "the graph of %s needs batches of at least %" PRId64
                          " images; raise --batch-size",
                          config->model.name, minimum);
    if (size < minimum)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "at %" PRId64 "x%" PRId64
                          " pixels, the batch norm of %s needs batches of "
                          "at least %" PRId64 " images; raise --batch-size or --img-size",
                          config->preprocessing.size.width, config->preprocessing.size.height,
                          config->model.name, minimum);
    int64_t remainder = samples % size;
    int64_t steps = samples / size + (remainder > 0 && remainder >= minimum);
    job->batching = (stepc_batching){steps, size, samples - (steps - 1) * size};
    return STEPC_OK;
}

static stepc_status reserve_memory(stepc_training *job, stepc_error *err)
{
    job->order = calloc((size_t)job->data.train.count, sizeof *job->order);
    if (!job->order)
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory for the order of the samples");
    stepc_batching batching = job->batching;
    int64_t training = batching.last_size > batching.size ? batching.last_size : batching.size;
    /* Evaluation has its own arena. Half the batch keeps it a small part of the peak. */
    int64_t evaluation = (batching.size + 1) / 2;
    /* With nothing held out, one image still checks the weights before each save. */
    int64_t scored = job->data.held_out.count > 0 ? job->data.held_out.count : 1;
    evaluation = scored < evaluation ? scored : evaluation;
    return stepc_classifier_reserve(&job->classifier, training, evaluation, err);
}

stepc_status stepc_training_prepare(stepc_training *job, stepc_settings *settings, stepc_error *err)
{
    stepc_classifier *classifier = &job->classifier;
    stepc_origin *origin = &classifier->origin;
    STEPC_TRY(stepc_classifier_init(classifier, settings, err));
    STEPC_TRY(stepc_origin_from_flags(settings, origin, err));
    STEPC_TRY(stepc_splits_load(settings, classifier->pool, &job->data, err));
    STEPC_TRY(stepc_origin_set_classes(origin, &job->data.train, &job->data.held_out, err));
    stepc_recipe_for_training(settings, origin, &job->data.train);
    if (settings->warmup_epochs > (double)settings->epochs)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "--warmup-epochs %g is more than --epochs %" PRId64
                          ", so the rate would never reach --lr",
                          settings->warmup_epochs, settings->epochs);

    STEPC_TRY(stepc_classifier_build(classifier, true, err));
    STEPC_TRY(stepc_classifier_compile_training(classifier, err));
    STEPC_TRY(stepc_classifier_compile_evaluation(classifier, err));
    STEPC_TRY(plan_batches(job, err));
    STEPC_TRY(stepc_classifier_set_epoch_length(classifier, job->batching.steps, err));
    return reserve_memory(job, err);
}

static void announce_data(const stepc_training *job)
{
    const stepc_splits *data = &job->data;
    const stepc_settings *settings = job->classifier.settings;
    stepc_note_skipped(&data->train);
    stepc_note_skipped(&data->held_out);
    stepc_note("%" PRId64 " training images in %" PRId64 " classes, and %" PRId64 " %s images%s",
               data->train.count, data->train.classes.count, data->held_out.count,
               stepc_split_name(data->held_out_split),
               settings->val_fraction > 0 ? " held out from them" : "");
}

void stepc_training_announce(const stepc_training *job)
{
    const stepc_settings *settings = job->classifier.settings;
    const stepc_config *config = &job->classifier.origin.config;
    const stepc_report *report = stepc_step_report(job->classifier.training);
    stepc_batching batching = job->batching;
    announce_data(job);
    stepc_classifier_note_model(&job->classifier);
    stepc_note("%s at %" PRId64 "x%" PRId64 ", %s at rate %g, %" PRId64 " x %" PRId64
               " steps of batch %" PRId64 "; %s, %d thread%s, compiled in %.1f s",
               config->model.name, config->preprocessing.size.width,
               config->preprocessing.size.height, settings->opt, settings->lr, settings->epochs,
               batching.steps, batching.size, report->instruction_set, report->threads,
               report->threads == 1 ? "" : "s", report->compile_seconds);
    if (batching.size < settings->batch_size)
        stepc_note("the training images do not fill a batch of %" PRId64, settings->batch_size);
    if (batching.last_size > batching.size)
        stepc_note("batch norm cannot train on a lone sample, so the one left over joins the last "
                   "batch, which has %" PRId64,
                   batching.last_size);
    if (strcmp(settings->opt, "adamw") == 0 && !isnan(settings->momentum))
        stepc_note("--momentum has no effect on adamw; it is for --opt sgd and nesterov");
}
