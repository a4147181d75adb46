#include "base/common.h"
#include "cli/command.h"
#include "train/progress.h"
#include "train/splits.h"

static stepc_status read_checked(const stepc_classifier *classifier, stepc_splits *data,
                                 stepc_error *err)
{
    const stepc_settings *settings = classifier->settings;
    const stepc_names *classes = &classifier->origin.config.classes;
    bool holds_out = settings->val_fraction > 0;
    stepc_dataset *set = holds_out ? &data->train : &data->held_out;
    data->held_out_split = STEPC_SPLIT_VALIDATION;
    STEPC_TRY(holds_out ? stepc_read_training(settings->data, set, err)
                        : stepc_read_scored(settings->data, set, &data->held_out_split, err));
    STEPC_TRY(stepc_dataset_relabel(set, classes, settings->data, err));
    STEPC_TRY(stepc_check_images(set, settings, classifier->pool, err));
    if (holds_out)
        STEPC_TRY(stepc_dataset_hold_out(set, settings->val_fraction,
                                         (uint64_t)settings->split_seed, &data->held_out, err));
    if (data->held_out.count == 0)
        return stepc_fail(err, STEPC_ERR_INPUT, "--val-fraction %g holds out no image of %s",
                          settings->val_fraction, settings->data);
    return STEPC_OK;
}

static stepc_status score_run(stepc_classifier *classifier, stepc_settings *settings,
                              stepc_splits *data, stepc_error *err)
{
    STEPC_TRY(stepc_inference_open(classifier, settings, err));
    STEPC_TRY(read_checked(classifier, data, err));
    STEPC_TRY(stepc_inference_prepare(classifier, data->held_out.count, err));
    stepc_note_skipped(&data->train);
    stepc_note_skipped(&data->held_out);
    if (data->held_out_split == STEPC_SPLIT_TRAIN)
        stepc_note(
            "%s has no validation or test split, so all of it is scored. If the run trained on it, "
            "this scores training images: give train's --val-fraction (0.1 by default) to score "
            "only those held out",
            settings->data);
    stepc_score score;
    STEPC_TRY(stepc_evaluate(classifier, &data->held_out, NULL, &score, err));
    stepc_split split = data->held_out_split;
    if (!settings->json) {
        stepc_print_score(score, split);
        return STEPC_OK;
    }
    return stepc_print_json(json_pack("{s:f, s:f, s:I, s:s?, s:I}", "loss", score.loss, "accuracy",
                                      score.accuracy, "samples", (json_int_t)score.samples, "split",
                                      split == STEPC_SPLIT_TRAIN ? NULL : stepc_split_name(split),
                                      "skipped_files", (json_int_t)stepc_splits_bad_files(data)),
                            err);
}

static stepc_status eval(stepc_settings *settings, stepc_error *err)
{
    stepc_classifier classifier;
    stepc_splits data = {0};
    stepc_status status = score_run(&classifier, settings, &data, err);
    stepc_splits_free(&data);
    stepc_classifier_free(&classifier);
    return status;
}

const stepc_command stepc_eval_command = {
    .id = STEPC_EVAL,
    .name = "eval",
    .usage = "RUN --data PATH",
    .summary = "Score a run on labelled images.",
    .min_operands = 1,
    .max_operands = 1,
    .run = eval,
};
