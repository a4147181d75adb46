#include "train/origin.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/common.h"
#include "data/listing.h"
#include "train/run.h"
#include "train/suggestion.h"

void stepc_origin_free(stepc_origin *origin)
{
    stepc_names_free(&origin->config.classes);
    free(origin->weights_path);
    *origin = (stepc_origin){0};
}

stepc_status stepc_origin_from_run(const char *folder, const char *which_weights,
                                   stepc_origin *origin, stepc_error *err)
{
    origin->knows_preprocessing = true;
    return stepc_run_read(folder, which_weights, &origin->config, &origin->weights_path, err);
}

stepc_status stepc_origin_set_classes(stepc_origin *origin, const stepc_names *classes,
                                      stepc_error *err)
{
    stepc_names *known = &origin->config.classes;
    for (int64_t i = 0; i < known->count; i++)
        origin->has_other_classes |= stepc_names_find(classes, known->items[i], i) != i;
    return stepc_names_assign(known, classes, err);
}

static stepc_status unknown_model(const char *name, stepc_error *err)
{
    stepc_suggestion suggestion = {.typed = stepc_base_name(name)};
    stepc_text known = {0};
    for (size_t i = 0; i < stepc_model_count(); i++) {
        stepc_suggestion_offer(&suggestion, stepc_model_at(i)->name);
        stepc_text_add(&known, "%s%s", i > 0 ? ", " : "", stepc_model_at(i)->name);
    }
    stepc_error_format(err, STEPC_ERR_INPUT, "unknown model '%s'%s; give a run folder or one of %s",
                       name, suggestion.text, stepc_text_string(&known));
    stepc_text_free(&known);
    return STEPC_ERR_INPUT;
}

static bool names_weights(const char *path)
{
    return fnmatch("*.safetensors", path, 0) == 0;
}

/* A folder of weights from another tool is easily taken for a run. */
static stepc_status from_folder(const char *folder, const char *which_weights, stepc_origin *origin,
                                stepc_error *err)
{
    stepc_status status = stepc_origin_from_run(folder, which_weights, origin, err);
    stepc_listing listing;
    if (status != STEPC_ERR_INPUT || stepc_is_run(folder) ||
        stepc_list_folder(folder, &listing, NULL) != STEPC_OK)
        return status;
    const char *file = "FILE.safetensors";
    for (int64_t i = 0; i < listing.files.count; i++)
        if (names_weights(listing.files.items[i]))
            file = listing.files.items[i];
    stepc_error_format(
        err, status, "%s is not a stepc run; for other weights, give --model NAME --pretrained %s",
        folder, file);
    stepc_listing_free(&listing);
    return status;
}

static stepc_status from_model(const stepc_settings *settings, stepc_origin *origin,
                               stepc_error *err)
{
    origin->config.model = stepc_model_find(settings->model, NULL);
    if (origin->config.model)
        return STEPC_OK;
    if (stepc_is_folder(settings->model))
        return from_folder(settings->model, settings->weights, origin, err);
    if (names_weights(settings->model) || stepc_is_file(settings->model))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "--model takes a name or a run, not a file; for weights, give --model "
                          "NAME --pretrained %s",
                          settings->model);
    return unknown_model(settings->model, err);
}

static stepc_status from_pretrained_run(const stepc_settings *settings, stepc_origin *origin,
                                        stepc_error *err)
{
    const stepc_model_info *asked = origin->config.model;
    stepc_origin_free(origin);
    STEPC_TRY(from_folder(settings->pretrained, settings->weights, origin, err));
    if (asked && asked != origin->config.model)
        return stepc_fail(err, STEPC_ERR_INPUT, "the run %s trained a %s, not a %s",
                          settings->pretrained, origin->config.model->name, asked->name);
    return STEPC_OK;
}

static stepc_status from_weights_file(const char *path, stepc_origin *origin, stepc_error *err)
{
    bool found;
    STEPC_TRY(stepc_read_weights_preprocessing(path, &origin->config.preprocessing, &found, err));
    origin->knows_preprocessing |= found;
    /* The classes of a run in --model say nothing about this file's head. */
    stepc_names_free(&origin->config.classes);
    free(origin->weights_path);
    origin->weights_path = strdup(path);
    return origin->weights_path ? STEPC_OK : stepc_fail(err, STEPC_ERR_MEMORY, "out of memory");
}

static bool may_be_hub_id(const char *text)
{
    return !names_weights(text) && access(text, F_OK) != 0 && errno == ENOENT;
}

stepc_status stepc_origin_from_flags(const stepc_settings *settings, stepc_origin *origin,
                                     stepc_error *err)
{
    origin->config.preprocessing = stepc_imagenet_preprocessing();
    if (settings->model)
        STEPC_TRY(from_model(settings, origin, err));
    if (settings->pretrained && stepc_is_folder(settings->pretrained))
        return from_pretrained_run(settings, origin, err);
    if (settings->pretrained && may_be_hub_id(settings->pretrained))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "--pretrained %s is no file or run; if it is a hub id, download its "
                          "model.safetensors and give that file",
                          settings->pretrained);
    if (!settings->model)
        return stepc_fail(err, STEPC_ERR_INPUT, "--model is missing; try --model resnet18");
    if (settings->weights && (settings->pretrained || !origin->weights_path))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "--weights chooses among a run's weights, but none come from a run");
    return settings->pretrained ? from_weights_file(settings->pretrained, origin, err) : STEPC_OK;
}
