#include "data/sources.h"

#include <stddef.h>

#include "base/common.h"
#include "data/layouts.h"

static stepc_status list_data(const char *path, stepc_listing *folder, stepc_error *err)
{
    if (stepc_is_file(path) && stepc_has_idx_name(path))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s is one IDX file; give the folder that holds the images and labels",
                          path);
    return stepc_list_folder(path, folder, err);
}

stepc_status stepc_read_split(const char *path, stepc_split split, stepc_dataset *set,
                              stepc_error *err)
{
    stepc_listing folder;
    STEPC_TRY(list_data(path, &folder, err));
    stepc_status status = stepc_is_idx_folder(&folder)
                              ? stepc_read_idx(&folder, split, set, err)
                              : stepc_read_class_folders(&folder, split, set, err);
    stepc_listing_free(&folder);
    return status;
}

stepc_status stepc_read_training(const char *path, stepc_dataset *set, stepc_error *err)
{
    STEPC_TRY(stepc_read_split(path, STEPC_SPLIT_TRAIN, set, err));
    if (set->count == 0)
        return stepc_fail(err, STEPC_ERR_INPUT, "%s has no training split", path);
    return STEPC_OK;
}

stepc_status stepc_read_training_images(const char *path, stepc_dataset *set, stepc_error *err)
{
    stepc_listing folder;
    STEPC_TRY(list_data(path, &folder, err));
    stepc_status status = stepc_is_idx_folder(&folder)
                              ? stepc_read_idx_images(&folder, set, err)
                              : stepc_read_folder_images(&folder, set, err);
    stepc_listing_free(&folder);
    if (status == STEPC_OK && set->count == 0)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s has no training images; expected JPEG, PNG or IDX files", path);
    return status;
}

stepc_status stepc_read_scored(const char *path, stepc_dataset *set, stepc_split *split,
                               stepc_error *err)
{
    static const stepc_split preferred[] = {STEPC_SPLIT_VALIDATION, STEPC_SPLIT_TEST,
                                            STEPC_SPLIT_TRAIN};
    for (size_t i = 0; i < STEPC_COUNT(preferred); i++) {
        *split = preferred[i];
        STEPC_TRY(stepc_read_split(path, *split, set, err));
        if (set->count > 0)
            return STEPC_OK;
    }
    return stepc_fail(err, STEPC_ERR_INPUT, "%s has no images in class folders", path);
}

stepc_status stepc_read_unlabelled(const stepc_names *paths, stepc_dataset *set, stepc_error *err)
{
    for (int64_t i = 0; i < paths->count; i++) {
        char *path = paths->items[i];
        int64_t before = set->count;
        if (stepc_is_folder(path))
            STEPC_TRY(stepc_collect_images(path, 0, set, err));
        else
            STEPC_TRY(stepc_dataset_add(set, (stepc_sample){.path = path}, err));
        if (set->count == before)
            return stepc_fail(err, STEPC_ERR_INPUT, "%s has no JPEG or PNG images", path);
    }
    return STEPC_OK;
}
