#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/common.h"
#include "train/progress.h"
#include "train/recipe.h"
#include "train/training.h"

/* The share of each step in the loss that the bar shows. */
#define SHOWN_LOSS_WEIGHT 0.1

typedef struct {
    int64_t samples;
    double loss_sum, rate, seconds;
    stepc_score score;
} epoch_record;

typedef struct {
    stepc_training *job;
    stepc_run *run;
    const volatile sig_atomic_t *stop;
    stepc_training_result *result;
    int64_t last_step;
    stepc_loader loader;
    stepc_progress progress;
    epoch_record epoch;
} training_loop;

static stepc_status take_step(training_loop *loop, int64_t count, stepc_error *err)
{
    stepc_classifier *classifier = &loop->job->classifier;
    epoch_record *epoch = &loop->epoch;
    double start = stepc_seconds();
    STEPC_TRY(stepc_load_batch(&loop->loader, epoch->samples, count, &classifier->batch, err));
    STEPC_TRY(stepc_classifier_train(classifier, err));
    double loss = stepc_step_loss(classifier->training);
    loop->result->steps++;
    epoch->samples += count;
    epoch->loss_sum += loss * (double)count;
    epoch->rate = stepc_classifier_rate(classifier);
    epoch->seconds += stepc_seconds() - start;

    stepc_progress *progress = &loop->progress;
    double shown = progress->loss;
    progress->loss = isnan(shown) ? loss : shown + SHOWN_LOSS_WEIGHT * (loss - shown);
    stepc_progress_advance(progress, progress->done + count);
    return STEPC_OK;
}

static stepc_status train_epoch(training_loop *loop, stepc_error *err)
{
    stepc_training *job = loop->job;
    stepc_loader *loader = &loop->loader;
    loader->epoch = loop->result->epochs++;
    loop->epoch = (epoch_record){0};
    snprintf(loop->progress.label, sizeof loop->progress.label, "epoch %" PRId64 "/%" PRId64,
             loop->result->epochs, job->classifier.settings->epochs);
    stepc_draws draws = stepc_draws_for(loader->seed, STEPC_DRAW_ORDER, loader->epoch, 0);
    stepc_draw_permutation(&draws, job->order, loader->set->count);

    stepc_batching batching = job->batching;
    for (int64_t step = 1; step <= batching.steps; step++) {
        STEPC_TRY(take_step(loop, step < batching.steps ? batching.size : batching.last_size, err));
        if (*loop->stop || loop->result->steps == loop->last_step)
            break;
    }
    return STEPC_OK;
}

static json_t *epoch_metrics(const training_loop *loop)
{
    const epoch_record *epoch = &loop->epoch;
    const stepc_training_result *result = loop->result;
    json_t *metrics =
        json_pack("{s:I, s:I, s:f, s:f, s:f, s:f}", "epoch", (json_int_t)result->epochs, "step",
                  (json_int_t)result->steps, "lr", epoch->rate, "train_loss", result->train_loss,
                  "images_per_second", (double)epoch->samples / fmax(epoch->seconds, 1e-9),
                  "seconds", stepc_seconds() - loop->progress.started);
    if (epoch->score.samples == 0)
        return metrics;
    bool test = loop->job->data.held_out_split == STEPC_SPLIT_TEST;
    json_t *scores = json_pack("{s:f, s:f}", test ? "test_loss" : "val_loss", epoch->score.loss,
                               test ? "test_accuracy" : "val_accuracy", epoch->score.accuracy);
    if (json_object_update_new(metrics, scores) == 0)
        return metrics;
    json_decref(metrics);
    return NULL;
}

static bool beats(stepc_score score, stepc_score best)
{
    return best.samples == 0 || score.accuracy > best.accuracy ||
           (score.accuracy == best.accuracy && score.loss < best.loss);
}

static stepc_status save_epoch(training_loop *loop, stepc_error *err)
{
    stepc_training_result *result = loop->result;
    stepc_score score = loop->epoch.score;
    bool validates = loop->job->data.held_out_split == STEPC_SPLIT_VALIDATION;
    bool is_best = validates && score.samples > 0 && beats(score, result->score);
    result->train_loss = loop->epoch.loss_sum / (double)loop->epoch.samples;
    if (is_best || !validates)
        result->score = score;
    if (is_best)
        result->best_epoch = result->epochs;
    json_t *metrics = epoch_metrics(loop);
    stepc_status status =
        stepc_run_save(loop->run, loop->job->classifier.state, is_best, metrics, err);
    json_decref(metrics);
    return status;
}

static void note_epoch(const training_loop *loop)
{
    stepc_score score = loop->epoch.score;
    stepc_text line = {0};
    stepc_text_add(&line, "%s  loss %.4f  ", loop->progress.label, loop->result->train_loss);
    if (score.samples > 0)
        stepc_text_add(&line, "%s loss %.4f, accuracy %.2f%%  ",
                       stepc_split_name(loop->job->data.held_out_split), score.loss,
                       100 * score.accuracy);
    stepc_progress_describe_pace(&loop->progress, &line);
    stepc_note("%s", stepc_text_string(&line));
    stepc_text_free(&line);
}

/* Keeps the work of a failed epoch, unless the weights are ruined or would cost an earlier run. */
static stepc_status abandon_epoch(training_loop *loop, stepc_status status, stepc_error *err)
{
    int64_t steps = loop->result->steps;
    if (status == STEPC_ERR_NUMERIC)
        return stepc_fail(err, status, "training diverged after step %" PRId64 ": %s; lower --lr",
                          steps, err->message);
    if (loop->epoch.samples == 0 || stepc_run_holds_earlier(loop->run) ||
        stepc_classifier_check_weights(&loop->job->classifier, NULL) != STEPC_OK ||
        save_epoch(loop, NULL) != STEPC_OK)
        return status;
    return stepc_fail(err, status, "%s; the weights after step %" PRId64 " are saved", err->message,
                      steps);
}

static stepc_status run_epoch(training_loop *loop, stepc_error *err)
{
    stepc_training *job = loop->job;
    stepc_status status = train_epoch(loop, err);
    stepc_progress_clear(&loop->progress);
    double trained = stepc_seconds();
    if (status == STEPC_OK)
        status = stepc_evaluate(&job->classifier, &job->data.held_out, loop->stop,
                                &loop->epoch.score, err);
    /* A step's loss comes before its update, so no loss has tested the last one. */
    if (status == STEPC_OK)
        status = stepc_classifier_check_weights(&job->classifier, err);
    if (status != STEPC_OK)
        return abandon_epoch(loop, status, err);
    if (*loop->stop && stepc_run_holds_earlier(loop->run))
        return stepc_fail(err, STEPC_ERR_IO,
                          "interrupted in the first epoch; the earlier run in %s is kept",
                          job->classifier.settings->out);
    STEPC_TRY(save_epoch(loop, err));
    loop->progress.aside += stepc_seconds() - trained;
    note_epoch(loop);
    return STEPC_OK;
}

stepc_status stepc_training_run(stepc_training *job, stepc_run *run,
                                const volatile sig_atomic_t *stop, stepc_training_result *result,
                                stepc_error *err)
{
    const stepc_settings *settings = job->classifier.settings;
    const stepc_dataset *train = &job->data.train;
    stepc_batching batching = job->batching;
    int64_t last_step = settings->epochs * batching.steps;
    if (settings->max_steps != STEPC_UNSET && settings->max_steps < last_step)
        last_step = settings->max_steps;
    int64_t images =
        last_step / batching.steps * train->count + last_step % batching.steps * batching.size;

    *result = (stepc_training_result){0};
    training_loop loop = {.job = job,
                          .run = run,
                          .stop = stop,
                          .result = result,
                          .last_step = last_step,
                          .loader = {.set = train,
                                     .preprocessing = &job->classifier.origin.config.preprocessing,
                                     .pool = job->classifier.pool,
                                     .order = job->order,
                                     .augmentation = stepc_recipe_augmentation(settings, train),
                                     .seed = (uint64_t)settings->seed},
                          .progress = stepc_progress_start("", images)};
    do {
        STEPC_TRY(run_epoch(&loop, err));
    } while (result->steps < last_step && !*stop);
    result->stopped =
        result->steps < last_step || loop.epoch.score.samples < job->data.held_out.count;
    return STEPC_OK;
}
