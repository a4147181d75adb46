/* A list of labelled images. Photos stay on disk, so that memory grows only with their count. */
#ifndef STEPC_DATA_DATASET_H
#define STEPC_DATA_DATASET_H

#include <stdbool.h>

#include "data/image.h"
#include "data/names.h"

typedef struct {
    char *path;        /* Owned. NULL when `image` has the pixels. */
    stepc_image image; /* Of a file, only the size, and only once it has been checked. */
    int64_t label;     /* An index into the class names. */
} stepc_sample;

/* Start from {0}. */
typedef struct {
    stepc_sample *samples;
    int64_t count, capacity;
    stepc_names classes;
    stepc_names skipped; /* A message for each thing that was found and left out. */
    int64_t bad_files;   /* How many of those are files that could not be read. */
    uint8_t *pixels;     /* The storage of a packed format. */
} stepc_dataset;

void stepc_dataset_free(stepc_dataset *set);

/* Adds a copy of `sample`, its path included. */
stepc_status stepc_dataset_add(stepc_dataset *set, stepc_sample sample, stepc_error *err);

/* Makes the labels indices into `classes`, matching by name. A sample of any other class is an
 * error, which says that it comes from `origin`. */
stepc_status stepc_dataset_relabel(stepc_dataset *set, const stepc_names *classes,
                                   const char *origin, stepc_error *err);

/* Moves `fraction` of each class, chosen by `seed`, from `set` to the empty `held_out`, which goes
 * on using the pixels of `set`. Every class keeps at least one sample. */
stepc_status stepc_dataset_hold_out(stepc_dataset *set, double fraction, uint64_t seed,
                                    stepc_dataset *held_out, stepc_error *err);

/* True when all the images, once checked, have one size. */
bool stepc_dataset_common_size(const stepc_dataset *set, stepc_extent *size);

#endif
