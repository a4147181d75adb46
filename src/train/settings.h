/* What the user asked for, one field for each flag. cli/flags.c describes them. */
#ifndef STEPC_TRAIN_SETTINGS_H
#define STEPC_TRAIN_SETTINGS_H

#include <stdbool.h>

#include "data/names.h"
#include "data/preprocess.h"

/* A flag with no value yet is NULL, NaN or this. recipe.h fills in what depends on the data. */
#define STEPC_UNSET INT64_C(-1)

typedef struct {
    stepc_names operands; /* The arguments that belong to no flag. */

    const char *data, *val_data;
    double val_fraction;
    int64_t split_seed;
    bool skip_bad_files;

    int64_t img_size;
    double crop_pct, mean[STEPC_CHANNELS], std[STEPC_CHANNELS];
    bool no_aug;

    const char *model, *pretrained, *weights;
    int64_t num_classes;
    double drop, drop_path;

    const char *opt, *sched;
    double lr, momentum, weight_decay, warmup_epochs, smoothing;

    const char *out;
    int64_t epochs, max_steps, steps, batch_size, seed;
    bool overwrite;

    const char *device;
    int64_t threads;

    int64_t topk;
    bool json, help;
} stepc_settings;

#endif
