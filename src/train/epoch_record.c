#include "train/epoch_record.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "train/step_options.h"

void stepc_average_add(stepc_average *average, double value, double weight)
{
    if (!isfinite(value))
        return;
    average->sum += value * weight;
    average->weight += weight;
}

double stepc_average_value(stepc_average average)
{
    return average.weight > 0 ? average.sum / average.weight : NAN;
}

static bool scales_loss(const stepc_settings *settings)
{
    return stepc_precision_from_flags(settings) == STEPC_PRECISION_F16;
}

/* A failed allocation releases the row and leaves it NULL. */
static void put(json_t **row, const char *key, json_t *value)
{
    if (json_object_set_new(*row, key, value) == 0)
        return;
    json_decref(*row);
    *row = NULL;
}

static void put_score(json_t **row, const char *weights, stepc_split split, stepc_score score)
{
    if (score.samples == 0)
        return;
    const char *images = split == STEPC_SPLIT_TEST ? "test" : "val";
    char key[32];
    snprintf(key, sizeof key, "%s%s_loss", weights, images);
    put(row, key, json_real(score.loss));
    snprintf(key, sizeof key, "%s%s_accuracy", weights, images);
    put(row, key, json_real(score.accuracy));
}

static json_t *group_rates(const stepc_training *job)
{
    const stepc_settings *settings = job->classifier.settings;
    json_t *rates = json_object();
    for (int64_t i = 0; i < settings->group_flags.count; i++)
        put(&rates, settings->groups[i].pattern, stepc_number_to_json(job->rates[i]));
    return rates;
}

json_t *stepc_epoch_to_json(const stepc_epoch_record *epoch, const stepc_training *job,
                            const stepc_training_result *result, double seconds)
{
    const stepc_settings *settings = job->classifier.settings;
    const stepc_report *report = stepc_step_report(job->classifier.training);
    json_t *row =
        json_pack("{s:I, s:I, s:o, s:o, s:f, s:f}", "epoch", (json_int_t)result->epochs, "step",
                  (json_int_t)result->steps, "lr",
                  stepc_number_to_json(job->rates[settings->group_flags.count]), "train_loss",
                  stepc_number_to_json(result->train_loss), "images_per_second",
                  (double)epoch->samples / fmax(epoch->seconds, 1e-9), "seconds", seconds);
    if (settings->group_flags.count > 0)
        put(&row, "group_lr", group_rates(job));
    if (stepc_is_contrastive(settings))
        put(&row, "contrastive_accuracy", stepc_number_to_json(result->contrastive_accuracy));
    if (settings->clip_grad > 0)
        put(&row, "grad_norm", stepc_number_to_json(stepc_average_value(epoch->gradient_norm)));
    if (scales_loss(settings)) {
        put(&row, "skipped_steps", json_integer(report->skipped_steps));
        put(&row, "loss_scale", stepc_number_to_json(report->loss_scale));
    }
    put_score(&row, "", job->data.held_out_split, epoch->score);
    put_score(&row, "ema_", job->data.held_out_split, epoch->ema_score);
    return row;
}

static void describe_rates(const stepc_training *job, stepc_text *line)
{
    const stepc_settings *settings = job->classifier.settings;
    int64_t groups = settings->group_flags.count;
    if (groups == 0 || isnan(job->rates[groups]))
        return;
    stepc_text_add(line, "rate %.3g", job->rates[groups]);
    for (int64_t i = 0; i < groups; i++)
        stepc_text_add(line, ", %.3g for '%s'", job->rates[i], settings->groups[i].pattern);
    stepc_text_add(line, "  ");
}

void stepc_epoch_describe(const stepc_epoch_record *epoch, const stepc_training *job,
                          stepc_text *line)
{
    const stepc_report *report = stepc_step_report(job->classifier.training);
    stepc_text_add(line, "loss %.4f  ", stepc_average_value(epoch->loss));
    if (epoch->contrastive_accuracy.weight > 0)
        stepc_text_add(line, "contrastive accuracy %.2f%%  ",
                       100 * stepc_average_value(epoch->contrastive_accuracy));
    if (epoch->score.samples > 0)
        stepc_text_add(line, "%s loss %.4f, accuracy %.2f%%  ",
                       stepc_split_name(job->data.held_out_split), epoch->score.loss,
                       100 * epoch->score.accuracy);
    if (epoch->ema_score.samples > 0)
        stepc_text_add(line, "EMA accuracy %.2f%%  ", 100 * epoch->ema_score.accuracy);
    describe_rates(job, line);
    if (epoch->gradient_norm.weight > 0)
        stepc_text_add(line, "gradient norm %.3g  ", stepc_average_value(epoch->gradient_norm));
    if (scales_loss(job->classifier.settings))
        stepc_text_add(line, "loss scale %.10g, %" PRId64 " skipped  ", report->loss_scale,
                       report->skipped_steps);
}
