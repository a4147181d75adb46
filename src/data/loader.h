/* Decodes samples into batches on all threads. It holds one batch and one image a thread. */
#ifndef STEPC_DATA_LOADER_H
#define STEPC_DATA_LOADER_H

#include <stddef.h>

#include "data/dataset.h"
#include "data/preprocess.h"
#include "runtime/pool.h"

/* Start from {0}. */
typedef struct {
    float *images; /* [count, height, width, STEPC_CHANNELS] */
    int64_t *labels;
    int64_t count, capacity; /* Samples, and room for images. */
} stepc_batch;

size_t stepc_batch_image_bytes(stepc_extent size);

/* Free the batch after a failure too. */
stepc_status stepc_batch_create(stepc_batch *batch, int64_t capacity, stepc_extent size,
                                stepc_error *err);
void stepc_batch_free(stepc_batch *batch);

/* One pass over a data set. Everything is borrowed. */
typedef struct {
    const stepc_dataset *set;
    const stepc_preprocessing *preprocessing;
    stepc_pool *pool;     /* May be NULL. */
    const int64_t *order; /* The sample at each position, or NULL for the set's own order. */
    stepc_augmentation augmentation;
    uint64_t seed;
    int64_t epoch;
    bool two_views; /* The batch, which needs twice the room, has all first views and then the rest.
                     */
} stepc_loader;

/* Fills `batch` with the `count` samples from position `first`. */
stepc_status stepc_load_batch(const stepc_loader *loader, int64_t first, int64_t count,
                              stepc_batch *batch, stepc_error *err);

#endif
