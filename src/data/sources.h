/* Finds data sets on disk, in whichever layout they have. Nothing is decoded here. */
#ifndef STEPC_DATA_SOURCES_H
#define STEPC_DATA_SOURCES_H

#include "data/dataset.h"

typedef enum {
    STEPC_SPLIT_TRAIN, /* Also all of a data set that has no splits. */
    STEPC_SPLIT_VALIDATION,
    STEPC_SPLIT_TEST,
    STEPC_SPLIT_COUNT
} stepc_split;

/* Each of these fills an empty `set`, which the caller frees, after a failure too. */

/* Leaves `set` without samples when the data has no such split, or its test images no labels. */
stepc_status stepc_read_split(const char *path, stepc_split split, stepc_dataset *set,
                              stepc_error *err);

/* The training split. Having none is an error. */
stepc_status stepc_read_training(const char *path, stepc_dataset *set, stepc_error *err);

/* The same whether or not it has labels, which are not read. */
stepc_status stepc_read_training_images(const char *path, stepc_dataset *set, stepc_error *err);

/* What is there to score: the validation split, else the test split, else the training split. */
stepc_status stepc_read_scored(const char *path, stepc_dataset *set, stepc_split *split,
                               stepc_error *err);

/* Files, and the images anywhere below folders, in the order given and without labels. */
stepc_status stepc_read_unlabelled(const stepc_names *paths, stepc_dataset *set, stepc_error *err);

#endif
