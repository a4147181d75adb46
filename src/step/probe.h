/* Repeats the part of a stage that leads to one value, in float32 and with no effect on the state,
 * and measures every tensor on the way. */
#ifndef STEPC_STEP_PROBE_H
#define STEPC_STEP_PROBE_H

#include "step/stage.h"

/* Start from {0}. Keeps its compiled code, but no working memory, between measurements. */
typedef struct {
    stepc_stage stage;
    const stepc_value *root;
    bool is_compiled;
} stepc_probe;

/* `root` is a value of stage->source. Returns the largest magnitude in each value of that graph, by
 * id: NaN if it holds any, and perhaps 0 unless it is a float that `root` depends on. The caller
 * frees the array, which is NULL if the probe cannot be compiled or run. */
double *stepc_probe_measure(stepc_probe *probe, const stepc_stage *stage, const stepc_value *root,
                            stepc_state *state, int64_t batch, const void *const *inputs);

void stepc_probe_free(stepc_probe *probe);

#endif
