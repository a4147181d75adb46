#include "data/loader.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/common.h"
#include "data/decode.h"
#include "runtime/machine.h"

typedef struct {
    const stepc_loader *loader;
    int64_t first;
    stepc_batch *batch;
    pthread_mutex_t lock; /* Of the rest: the earliest failure, whichever thread meets it. */
    int64_t failed_slot;
    stepc_error failure;
} load_job;

size_t stepc_batch_image_bytes(stepc_extent size)
{
    return (size_t)(size.width * size.height) * STEPC_CHANNELS * sizeof(float);
}

stepc_status stepc_batch_create(stepc_batch *batch, int64_t capacity, stepc_extent size,
                                stepc_error *err)
{
    *batch = (stepc_batch){.capacity = capacity};
    /* The system would grant more than it has, and kill the process when it is used. */
    size_t image_bytes = stepc_batch_image_bytes(size);
    if (capacity <= stepc_machine_available_memory() / (int64_t)image_bytes) {
        batch->images = calloc((size_t)capacity, image_bytes);
        batch->labels = calloc((size_t)capacity, sizeof *batch->labels);
    }
    if (!batch->images || !batch->labels)
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory for a batch of %" PRId64 " images",
                          capacity);
    return STEPC_OK;
}

void stepc_batch_free(stepc_batch *batch)
{
    free(batch->images);
    free(batch->labels);
    *batch = (stepc_batch){0};
}

static int view_count(const stepc_loader *loader)
{
    return loader->two_views ? 2 : 1;
}

static stepc_status load_sample(const load_job *job, int64_t index, int64_t slot, stepc_error *err)
{
    const stepc_loader *loader = job->loader;
    const stepc_sample *sample = &loader->set->samples[index];
    stepc_image decoded = {0};
    if (sample->path)
        STEPC_TRY(stepc_decode_file(sample->path, &decoded, err));
    stepc_extent size = loader->preprocessing->size;
    stepc_status status = STEPC_OK;
    for (int view = 0; status == STEPC_OK && view < view_count(loader); view++) {
        stepc_draw_purpose purpose = view == 0 ? STEPC_DRAW_AUGMENTATION : STEPC_DRAW_SECOND_VIEW;
        int64_t row = view * job->batch->count + slot;
        status = stepc_preprocess(
            sample->path ? &decoded : &sample->image, loader->preprocessing, loader->augmentation,
            stepc_draws_for(loader->seed, purpose, loader->epoch, index),
            job->batch->images + row * size.width * size.height * STEPC_CHANNELS, err);
    }
    stepc_image_free(&decoded);
    return status;
}

static void load_slot(void *context, int64_t slot, int thread)
{
    (void)thread;
    load_job *job = context;
    const stepc_loader *loader = job->loader;
    int64_t index = loader->order ? loader->order[job->first + slot] : job->first + slot;
    job->batch->labels[slot] = loader->set->samples[index].label;

    stepc_error err;
    if (load_sample(job, index, slot, &err) == STEPC_OK)
        return;
    pthread_mutex_lock(&job->lock);
    if (slot < job->failed_slot) {
        job->failed_slot = slot;
        job->failure = err;
    }
    pthread_mutex_unlock(&job->lock);
}

stepc_status stepc_load_batch(const stepc_loader *loader, int64_t first, int64_t count,
                              stepc_batch *batch, stepc_error *err)
{
    assert(view_count(loader) * count <= batch->capacity && first + count <= loader->set->count);
    load_job job = {.loader = loader,
                    .first = first,
                    .batch = batch,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .failed_slot = count};
    batch->count = count;
    stepc_pool_run(loader->pool, count, load_slot, &job);
    pthread_mutex_destroy(&job.lock);
    if (job.failed_slot < count)
        return stepc_fail(err, job.failure.status, "%s", job.failure.message);
    return STEPC_OK;
}
