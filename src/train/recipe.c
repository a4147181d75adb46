#include "train/recipe.h"

#include <math.h>
#include <string.h>

enum {
    SMALL_IMAGE_SIZE = 128,
    LARGE_BATCH_IMAGE_SIZE = 64,
    MIN_STEPS_IN_EPOCH = 16,
    MIN_DEFAULT_BATCH = 8
};

static void default_integer(int64_t *setting, int64_t value)
{
    *setting = *setting == STEPC_UNSET ? value : *setting;
}

static void default_real(double *setting, double value)
{
    *setting = isnan(*setting) ? value : *setting;
}

static void default_text(const char **setting, const char *value)
{
    *setting = *setting ? *setting : value;
}

static bool fits_in(stepc_extent size, int64_t limit)
{
    return size.width <= limit && size.height <= limit;
}

static bool has_small_images(const stepc_dataset *set, stepc_extent *size)
{
    return stepc_dataset_common_size(set, size) && fits_in(*size, SMALL_IMAGE_SIZE);
}

static void apply_image_flags(const stepc_settings *settings, stepc_preprocessing *preprocessing)
{
    if (settings->img_size != STEPC_UNSET)
        preprocessing->size = (stepc_extent){settings->img_size, settings->img_size};
    if (!isnan(settings->crop_pct))
        preprocessing->crop_pct = settings->crop_pct;
    if (!isnan(settings->mean[0]))
        memcpy(preprocessing->mean, settings->mean, sizeof settings->mean);
    if (!isnan(settings->std[0]))
        memcpy(preprocessing->std, settings->std, sizeof settings->std);
}

static int64_t usual_batch_size(const stepc_origin *origin)
{
    return fits_in(origin->config.preprocessing.size, LARGE_BATCH_IMAGE_SIZE) ? 128 : 32;
}

/* A graph's own loss takes none, and leaving it unset shows whether the user asked for some. */
static void default_smoothing(stepc_settings *settings, const stepc_origin *origin, double usual)
{
    const stepc_graph_description *graph = origin->config.graph.description;
    if (!graph || !graph->has_loss)
        default_real(&settings->smoothing, usual);
}

static void default_schedule(stepc_settings *settings, const char *schedule)
{
    default_text(&settings->sched, schedule);
    bool constant = strcmp(settings->sched, "none") == 0;
    default_real(&settings->warmup_epochs, constant ? 0 : (double)settings->epochs / 10);
}

static void default_optimizer(stepc_settings *settings, const stepc_origin *origin)
{
    default_text(&settings->opt, "adamw");
    bool adamw = strcmp(settings->opt, "adamw") == 0;
    double from_scratch = adamw ? 5e-3 : 0.1;
    double fine_tuning = adamw ? 1e-3 : 0.01;
    /* Batch norm is what lets a ResNet take the larger steps. */
    double share = strstr(origin->config.model.name, "convnext") ? 0.2 : 1;
    default_real(&settings->lr, share * (origin->weights_path ? fine_tuning : from_scratch));
    default_real(&settings->weight_decay, adamw ? 0.05 : 5e-4);
    if (!adamw)
        default_real(&settings->momentum, 0.9);
}

void stepc_recipe_for_training(stepc_settings *settings, stepc_origin *origin,
                               const stepc_dataset *train)
{
    stepc_preprocessing *preprocessing = &origin->config.preprocessing;
    stepc_extent size;
    if (!origin->knows_preprocessing && has_small_images(train, &size)) {
        preprocessing->crop_pct = 1;
        preprocessing->size = origin->weights_path ? preprocessing->size : size;
    }
    apply_image_flags(settings, preprocessing);

    /* A small set still needs enough steps for the optimizer and the running statistics. */
    int64_t batch_size = usual_batch_size(origin);
    while (batch_size > MIN_DEFAULT_BATCH && train->count < MIN_STEPS_IN_EPOCH * batch_size)
        batch_size /= 2;
    default_integer(&settings->batch_size, batch_size);
    default_integer(&settings->epochs, origin->weights_path ? 10 : 20);
    default_smoothing(settings, origin, 0.1);
    default_schedule(settings, "cosine");
    default_optimizer(settings, origin);
}

void stepc_recipe_for_benchmark(stepc_settings *settings, stepc_origin *origin)
{
    apply_image_flags(settings, &origin->config.preprocessing);
    const stepc_config *config = &origin->config;
    int64_t classes = config->graph.file ? config->graph.classes : config->classes.count;
    default_integer(&settings->num_classes, classes > 0 ? classes : 1000);
    default_integer(&settings->batch_size, 16);
    default_integer(&settings->epochs, 1);
    default_smoothing(settings, origin, 0);
    default_schedule(settings, "none");
    default_text(&settings->opt, "sgd");
    /* The rate costs no time, and a small one keeps the loss on random labels finite. */
    default_real(&settings->lr, 1e-3);
    default_real(&settings->weight_decay, 0);
    default_optimizer(settings, origin);
}

void stepc_recipe_for_inference(stepc_settings *settings, stepc_origin *origin)
{
    apply_image_flags(settings, &origin->config.preprocessing);
    default_integer(&settings->batch_size, usual_batch_size(origin));
}

stepc_augmentation stepc_recipe_augmentation(const stepc_settings *settings,
                                             const stepc_dataset *train)
{
    stepc_extent size;
    if (settings->no_aug)
        return STEPC_CENTRE_CROP;
    return has_small_images(train, &size) ? STEPC_PADDED_CROP : STEPC_RESIZED_CROP;
}
