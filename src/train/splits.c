#include "train/splits.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/common.h"
#include "data/check.h"
#include "train/progress.h"

#define DEFAULT_VAL_FRACTION 0.1

enum {
    MAX_SKIPS_LISTED = 20
};

void stepc_splits_free(stepc_splits *splits)
{
    stepc_dataset_free(&splits->train);
    stepc_dataset_free(&splits->held_out);
}

int64_t stepc_splits_bad_files(const stepc_splits *splits)
{
    return splits->train.bad_files + splits->held_out.bad_files;
}

const char *stepc_split_name(stepc_split split)
{
    static const char *const names[STEPC_SPLIT_COUNT] = {"training", "validation", "test"};
    return names[split];
}

static void show_progress(void *progress, int64_t checked)
{
    stepc_progress_advance(progress, checked);
}

stepc_status stepc_check_images(stepc_dataset *set, const stepc_settings *settings,
                                stepc_pool *pool, stepc_error *err)
{
    stepc_progress progress = stepc_progress_start("checking images", set->count);
    stepc_check_options options = {.pool = pool,
                                   .skip_bad_files = settings->skip_bad_files,
                                   .on_progress = show_progress,
                                   .context = &progress};
    stepc_status status = stepc_dataset_check(set, &options, err);
    stepc_progress_clear(&progress);
    return status;
}

void stepc_note_skipped(const stepc_dataset *set)
{
    const stepc_names *skipped = &set->skipped;
    for (int64_t i = 0; i < skipped->count && i < MAX_SKIPS_LISTED; i++)
        stepc_note("skipped: %s", skipped->items[i]);
    if (skipped->count > MAX_SKIPS_LISTED)
        stepc_note("skipped %" PRId64 " more", skipped->count - MAX_SKIPS_LISTED);
    if (set->bad_files > 0)
        stepc_note("skipped %" PRId64 " bad file%s", set->bad_files, set->bad_files > 1 ? "s" : "");
}

stepc_status stepc_extend_classes(stepc_names *classes, int64_t count, stepc_error *err)
{
    int64_t named = classes->count;
    for (int64_t index = named; index < count; index++) {
        char number[24];
        snprintf(number, sizeof number, "%" PRId64, index);
        stepc_names from_data = {.items = classes->items, .count = named};
        bool taken = stepc_names_find(&from_data, number, 0) >= 0;
        STEPC_TRY(stepc_names_add(classes, err, "%s%s", taken ? "unused/" : "", number));
    }
    return STEPC_OK;
}

static stepc_status settle_classes(const stepc_settings *settings, stepc_names *classes,
                                   stepc_error *err)
{
    if (settings->num_classes != STEPC_UNSET && settings->num_classes < classes->count)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "--num-classes is %" PRId64 ", but %s has %" PRId64 " classes",
                          settings->num_classes, settings->data, classes->count);
    STEPC_TRY(stepc_extend_classes(classes, settings->num_classes, err));
    if (classes->count < 2)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s has only the class '%s', and a classifier needs at least two",
                          settings->data, classes->items[0]);
    return STEPC_OK;
}

/* Reads the held-out images that lie apart from the training images, if any are wanted. */
static stepc_status read_held_out(stepc_settings *settings, stepc_splits *splits, stepc_error *err)
{
    stepc_dataset *set = &splits->held_out;
    splits->held_out_split = STEPC_SPLIT_VALIDATION;
    if (settings->val_data) {
        stepc_split found;
        return stepc_read_scored(settings->val_data, set, &found, err);
    }
    if (settings->val_fraction > 0)
        return STEPC_OK;
    if (isnan(settings->val_fraction))
        STEPC_TRY(stepc_read_split(settings->data, STEPC_SPLIT_VALIDATION, set, err));
    if (set->count > 0)
        return STEPC_OK;
    STEPC_TRY(stepc_read_split(settings->data, STEPC_SPLIT_TEST, set, err));
    if (set->count > 0)
        splits->held_out_split = STEPC_SPLIT_TEST;
    else if (isnan(settings->val_fraction))
        settings->val_fraction = DEFAULT_VAL_FRACTION;
    return STEPC_OK;
}

/* Nothing is scored. --val-fraction leaves out the images that a probe with it will be scored on,
 * and only that needs labels. */
static stepc_status load_without_labels(const stepc_settings *settings, stepc_pool *pool,
                                        stepc_dataset *train, stepc_error *err)
{
    bool holds_out = settings->val_fraction > 0;
    stepc_status status = holds_out ? stepc_read_training(settings->data, train, err)
                                    : stepc_read_training_images(settings->data, train, err);
    if (status != STEPC_OK && holds_out)
        return stepc_fail(err, status, "--val-fraction takes a share of each class, but %s",
                          err->message);
    STEPC_TRY(status);
    STEPC_TRY(stepc_check_images(train, settings, pool, err));
    stepc_dataset unused = {0};
    if (holds_out)
        status = stepc_dataset_hold_out(train, settings->val_fraction,
                                        (uint64_t)settings->split_seed, &unused, err);
    stepc_dataset_free(&unused);
    return status;
}

stepc_status stepc_splits_load(stepc_settings *settings, stepc_pool *pool, stepc_splits *splits,
                               stepc_error *err)
{
    if (stepc_is_contrastive(settings))
        return load_without_labels(settings, pool, &splits->train, err);
    if (settings->val_data && !isnan(settings->val_fraction))
        return stepc_fail(err, STEPC_ERR_INPUT, "give --val-data or --val-fraction, not both");
    stepc_dataset *train = &splits->train;
    stepc_dataset *held_out = &splits->held_out;
    STEPC_TRY(stepc_read_training(settings->data, train, err));
    STEPC_TRY(settle_classes(settings, &train->classes, err));
    STEPC_TRY(read_held_out(settings, splits, err));

    char origin[sizeof err->message];
    snprintf(origin, sizeof origin, "the %s data in %s", stepc_split_name(splits->held_out_split),
             settings->val_data ? settings->val_data : settings->data);
    STEPC_TRY(stepc_dataset_relabel(held_out, &train->classes, origin, err));
    STEPC_TRY(stepc_check_images(train, settings, pool, err));
    STEPC_TRY(stepc_check_images(held_out, settings, pool, err));
    if (settings->val_fraction > 0)
        return stepc_dataset_hold_out(train, settings->val_fraction, (uint64_t)settings->split_seed,
                                      held_out, err);
    return STEPC_OK;
}
