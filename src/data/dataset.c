#include "data/dataset.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "data/draws.h"

static stepc_status out_of_memory(stepc_error *err)
{
    return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory for the list of samples");
}

void stepc_dataset_free(stepc_dataset *set)
{
    for (int64_t i = 0; i < set->count; i++)
        free(set->samples[i].path);
    free(set->samples);
    free(set->pixels);
    stepc_names_free(&set->classes);
    stepc_names_free(&set->skipped);
    *set = (stepc_dataset){0};
}

stepc_status stepc_dataset_add(stepc_dataset *set, stepc_sample sample, stepc_error *err)
{
    if (set->count == set->capacity) {
        int64_t capacity = 2 * set->capacity + 64;
        stepc_sample *samples = reallocarray(set->samples, (size_t)capacity, sizeof *samples);
        if (!samples)
            return out_of_memory(err);
        set->samples = samples;
        set->capacity = capacity;
    }
    if (sample.path) {
        sample.path = strdup(sample.path);
        if (!sample.path)
            return out_of_memory(err);
    }
    set->samples[set->count++] = sample;
    return STEPC_OK;
}

stepc_status stepc_dataset_relabel(stepc_dataset *set, const stepc_names *classes,
                                   const char *origin, stepc_error *err)
{
    int64_t label = 0;
    for (int64_t i = 0; i < set->count; i++) {
        const char *name = set->classes.items[set->samples[i].label];
        label = stepc_names_find(classes, name, label);
        if (label < 0)
            return stepc_fail(err, STEPC_ERR_INPUT,
                              "%s has the class '%s', which is not in the training data", origin,
                              name);
        set->samples[i].label = label;
    }
    return stepc_names_assign(&set->classes, classes, err);
}

/* Turns each class's sample count into its share. Rounding is carried on to the next class, so
 * that many small classes still add up to the fraction. */
static void count_quotas(const stepc_dataset *set, double fraction, int64_t *quotas)
{
    for (int64_t i = 0; i < set->count; i++)
        quotas[set->samples[i].label]++;
    double owed = 0;
    for (int64_t label = 0; label < set->classes.count; label++) {
        double size = (double)quotas[label];
        owed += fraction * size;
        double quota = fmax(fmin(round(owed), size - 1), 0);
        owed = fmin(owed - quota, 1);
        quotas[label] = (int64_t)quota;
    }
}

static stepc_status move_chosen(stepc_dataset *set, const bool *chosen, stepc_dataset *held_out,
                                stepc_error *err)
{
    for (int64_t i = 0; i < set->count; i++)
        if (chosen[i])
            STEPC_TRY(stepc_dataset_add(held_out, set->samples[i], err));
    int64_t kept = 0;
    for (int64_t i = 0; i < set->count; i++) {
        if (chosen[i])
            free(set->samples[i].path);
        else
            set->samples[kept++] = set->samples[i];
    }
    set->count = kept;
    return stepc_names_assign(&held_out->classes, &set->classes, err);
}

stepc_status stepc_dataset_hold_out(stepc_dataset *set, double fraction, uint64_t seed,
                                    stepc_dataset *held_out, stepc_error *err)
{
    int64_t *quotas = calloc((size_t)set->classes.count, sizeof *quotas);
    int64_t *order = calloc((size_t)set->count, sizeof *order);
    bool *chosen = calloc((size_t)set->count, sizeof *chosen);
    stepc_status status = quotas && order && chosen ? STEPC_OK : out_of_memory(err);
    if (status == STEPC_OK) {
        count_quotas(set, fraction, quotas);
        stepc_draws draws = stepc_draws_for(seed, STEPC_DRAW_SPLIT, 0, 0);
        stepc_draw_permutation(&draws, order, set->count);
        for (int64_t i = 0; i < set->count; i++)
            chosen[order[i]] = quotas[set->samples[order[i]].label]-- > 0;
        status = move_chosen(set, chosen, held_out, err);
    }
    free(quotas);
    free(order);
    free(chosen);
    return status;
}

bool stepc_dataset_common_size(const stepc_dataset *set, stepc_extent *size)
{
    for (int64_t i = 0; i < set->count; i++) {
        const stepc_image *image = &set->samples[i].image;
        if (i > 0 && (image->width != size->width || image->height != size->height))
            return false;
        *size = (stepc_extent){image->width, image->height};
    }
    return set->count > 0;
}
