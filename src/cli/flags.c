#include "cli/flags.h"

#define FIELD(flag_kind, field) .kind = (flag_kind), .offset = offsetof(stepc_settings, field)
#define SWITCH(field) FIELD(STEPC_FLAG_SWITCH, field)
#define TEXT(field, shown) FIELD(STEPC_FLAG_TEXT, field), .value_name = (shown)
#define CHOICE(field, words) FIELD(STEPC_FLAG_CHOICE, field), .value_name = (words)
#define RANGE(shown, least, most) .value_name = (shown), .low = (least), .high = (most)
#define INTEGER(field, least, most) FIELD(STEPC_FLAG_INTEGER, field), RANGE("N", least, most)
#define REAL(field, least, most) FIELD(STEPC_FLAG_REAL, field), RANGE("X", least, most)
#define FRACTION(field) REAL(field, 0, 1), .excludes_high = true
#define REPEATED(field, shown) FIELD(STEPC_FLAG_REPEATED, field), .value_name = (shown)
#define NUMBERS(field, least, most) FIELD(STEPC_FLAG_NUMBERS, field), RANGE("X...", least, most)
#define COLOUR(field, least, most) FIELD(STEPC_FLAG_COLOUR, field), RANGE("R G B", least, most)

/* Every JSON reader holds integers up to 2^53 exactly. */
#define MAX_COUNT 9e15
#define MAX_REAL 1e30

enum {
    SCORING = STEPC_TRAIN | STEPC_EVAL,
    READING = STEPC_TRAIN | STEPC_EVAL | STEPC_PREDICT,
    UPDATING = STEPC_TRAIN | STEPC_ON_NO_DATA,
    ALL = READING | STEPC_ON_NO_DATA,
};

/* clang-format off */
const stepc_flag stepc_flags[] = {
    {.section = "data",
     .name = "--data", TEXT(data, "PATH"), .commands = SCORING, .required_by = SCORING,
     .help = "class folders, with or without train/ and val/, IDX files, or for simclr any images"},
    {.name = "--val-data", TEXT(val_data, "PATH"), .commands = STEPC_TRAIN,
     .help = "validate on this, instead of on a part of --data"},
    {.name = "--val-fraction", FRACTION(val_fraction), .commands = STEPC_TRAIN,
     .help = "validate on this share of each training class; 0 turns validation off",
     .usual = "0.1 if the data has no validation or test split"},
    {.name = "--val-fraction", FRACTION(val_fraction), .commands = STEPC_EVAL,
     .help = "score only the training images that train holds out with this share"},
    {.name = "--split-seed", INTEGER(split_seed, 0, MAX_COUNT), .commands = SCORING,
     .help = "decides which images --val-fraction takes", .initial = "0"},
    {.name = "--skip-bad-files", SWITCH(skip_bad_files), .commands = READING,
     .help = "leave out and count images that cannot be read, instead of stopping"},

    {.section = "images",
     .name = "--img-size", INTEGER(img_size, 1, STEPC_MAX_IMAGE_SIZE), .commands = ALL,
     .help = "the height and width that the model sees",
     .usual = "the graph's or weights' own, else the data's if all one small size, else 224",
     .usual_in_bench = "224, or the run's or graph's", .usual_in_inference = "the run's"},
    {.name = "--crop-pct", REAL(crop_pct, STEPC_MIN_CROP_PCT, 1), .commands = READING,
     .help = "the centre crop's share of the shorter side",
     .usual = "the run's or graph's, else 1 for small images and 0.875 for photos",
     .usual_in_inference = "the run's"},
    {.name = "--mean", COLOUR(mean, 0, 1), .commands = READING,
     .help = "subtracted from levels of 0 to 1", .usual = "the run's or graph's, else ImageNet's",
     .usual_in_inference = "the run's"},
    {.name = "--std", COLOUR(std, 1e-6, 1e4), .commands = READING,
     .help = "then divides them", .usual = "the run's or graph's, else ImageNet's",
     .usual_in_inference = "the run's"},
    {.name = "--no-aug", SWITCH(no_aug), .commands = STEPC_TRAIN,
     .help = "train on centre crops, with no random crop or flip"},

    {.section = "model",
     .name = "--model", TEXT(model, "NAME|FILE|RUN"), .commands = UPDATING,
     .help = "a built-in model, a graph file from stepc.save, or a run with its weights"},
    {.name = "--pretrained", TEXT(pretrained, "FILE|RUN"), .commands = UPDATING,
     .help = "start from these safetensors weights; a head for other classes is replaced"},
    {.name = "--weights", CHOICE(weights, "best|last|ema"), .commands = ALL,
     .help = "which of a run's weights to use", .usual = "best, else last"},
    {.name = "--num-classes", INTEGER(num_classes, 1, 1e6), .commands = UPDATING,
     .help = "the model's outputs", .usual = "the classes in the data",
     .usual_in_bench = "1000, or the run's or graph's"},
    {.name = "--drop", FRACTION(drop), .commands = UPDATING,
     .help = "the dropout rate before the head", .initial = "0"},
    {.name = "--drop-path", FRACTION(drop_path), .commands = UPDATING,
     .help = "the stochastic depth rate of the last block", .initial = "0"},
    {.name = "--freeze", REPEATED(freeze, "GLOB"), .commands = UPDATING,
     .help = "keep these parameters, and their layers' statistics; repeatable"},
    {.name = "--freeze-backbone", SWITCH(freeze_backbone), .commands = UPDATING,
     .help = "train only the head: a linear probe"},
    {.name = "--task", CHOICE(task, "classify|simclr"), .commands = UPDATING,
     .help = "simclr trains a backbone without labels", .initial = "classify"},
    {.name = "--temperature", REAL(temperature, 1e-6, 1e6), .commands = UPDATING,
     .help = "divides the similarities in simclr's loss", .usual = "0.2"},

    {.section = "update",
     .name = "--opt", CHOICE(update.opt, "sgd|nesterov|adam|adamw|lars|lamb"), .commands = UPDATING,
     .help = "the optimizer", .usual = "adamw, or lars for simclr", .usual_in_bench = "sgd, or lars for simclr"},
    {.name = "--lr", REAL(update.lr, 0, MAX_REAL), .commands = UPDATING,
     .help = "the peak learning rate",
     .usual = "by optimizer and model, and lower when fine-tuning", .usual_in_bench = "0.001"},
    {.name = "--momentum", FRACTION(update.momentum), .commands = UPDATING,
     .help = "for sgd, nesterov and lars", .usual = "0.9"},
    {.name = "--weight-decay", REAL(update.weight_decay, 0, MAX_REAL), .commands = UPDATING,
     .help = "skips biases and norms", .usual = "by optimizer: 0.05 for adamw, 0.0005 for sgd",
     .usual_in_bench = "0, but for lars and lamb"},
    {.name = "--sched", CHOICE(update.sched, "cosine|step|multistep|none"), .commands = UPDATING,
     .help = "how the rate falls after the warm-up", .usual = "cosine", .usual_in_bench = "none"},
    {.name = "--warmup-epochs", REAL(update.warmup_epochs, 0, 1e6), .commands = UPDATING,
     .help = "the rate rises evenly for so long",
     .usual = "a tenth of the epochs, or 0 with --sched none"},
    {.name = "--decay-epochs", REAL(update.decay_epochs, 1e-6, 1e6), .commands = UPDATING,
     .help = "with --sched step, the rate falls each time that so many have passed",
     .usual = "a third of the epochs, rounded up"},
    {.name = "--decay-milestones", NUMBERS(update.decay_milestones, 0, 1e6), .commands = UPDATING,
     .help = "with --sched multistep, the rate falls after each of these epochs",
     .usual = "half and three quarters of the epochs"},
    {.name = "--decay-rate", REAL(update.decay_rate, 1e-6, 1), .commands = UPDATING,
     .help = "what each fall multiplies the rate by", .usual = "0.1"},
    {.name = "--group", REPEATED(group_flags, "GLOB:KEY=VALUE,..."), .commands = UPDATING,
     .help = "other values of the flags above, as in 'fc.*:opt=sgd,lr=0.1'; repeatable"},
    {.name = "--smoothing", FRACTION(smoothing), .commands = UPDATING,
     .help = "label smoothing, unless a graph file has its own loss", .usual = "0.1", .usual_in_bench = "0"},
    {.name = "--clip-grad", REAL(clip_grad, 0, MAX_REAL), .commands = UPDATING,
     .help = "the limit for gradients; 0 sets none"},
    {.name = "--clip-mode", CHOICE(clip_mode, "norm|value|agc"), .commands = UPDATING,
     .help = "what it limits; agc is adaptive, and leaves out the head", .usual = "norm"},
    {.name = "--grad-accum-steps", INTEGER(grad_accum_steps, 1, 1e6), .commands = UPDATING,
     .help = "batches in one update", .initial = "1"},
    {.name = "--model-ema", SWITCH(model_ema), .commands = UPDATING,
     .help = "also keep a moving average of the weights"},
    {.name = "--model-ema-decay", REAL(model_ema_decay, 1e-6, 1), .excludes_high = true,
     .commands = UPDATING,
     .help = "the share of the average that an update keeps, after a warm-up", .usual = "0.9998"},

    {.section = "run",
     .name = "--out", TEXT(out, "RUN"), .commands = STEPC_TRAIN, .required_by = STEPC_TRAIN,
     .help = "the folder for the weights, config and metrics"},
    {.name = "--overwrite", SWITCH(overwrite), .commands = STEPC_TRAIN,
     .help = "replace the run in --out, once there are new weights to save"},
    {.name = "--epochs", INTEGER(epochs, 1, 1e6), .commands = STEPC_TRAIN,
     .help = "passes over the training images", .usual = "20, or 10 when fine-tuning"},
    {.name = "--max-steps", INTEGER(max_steps, 1, MAX_COUNT), .commands = STEPC_TRAIN,
     .help = "stop early after so many updates; the schedule is unchanged"},
    {.name = "--steps", INTEGER(steps, 1, 1e6), .commands = STEPC_BENCH,
     .help = "how many steps are timed, after one to warm up", .initial = "10"},
    {.name = "--batch-size", INTEGER(batch_size, 1, MAX_COUNT), .commands = ALL,
     .help = "images in a batch", .usual = "32, or 128 up to 64 pixels; less for little data",
     .usual_in_bench = "16", .usual_in_inference = "32, or 128 up to 64 pixels"},
    {.name = "--seed", INTEGER(seed, 0, MAX_COUNT), .commands = UPDATING,
     .help = "decides the first weights and every random choice", .initial = "0"},

    {.section = "machine",
     .name = "--threads", INTEGER(threads, 1, 1024), .commands = ALL,
     .help = "never changes the results", .usual = "the cores that stepc may use"},
    {.name = "--precision", CHOICE(precision, "f32|bf16|f16"), .commands = ALL,
     .help = "how activations and their gradients are stored", .initial = "f32"},
    {.name = "--device", CHOICE(device, "cpu|reference"), .commands = ALL,
     .help = "reference is a slow float64 interpreter, for checking", .initial = "cpu"},

    {.section = "output",
     .name = "--topk", INTEGER(topk, 1, MAX_COUNT), .commands = STEPC_PREDICT,
     .help = "rows for each image, the likeliest class first", .initial = "1"},
    {.name = "--embeddings", TEXT(embeddings, "FILE"), .commands = STEPC_PREDICT,
     .help = "also write each image's pooled features, as a row of this .npy file"},
    {.name = "--json", SWITCH(json), .commands = SCORING | STEPC_ON_NO_DATA,
     .help = "print the result as one JSON object"},
    {.name = "--help", SWITCH(help), .commands = ALL, .help = "show this"},
    {0},
};
/* clang-format on */
