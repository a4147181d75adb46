/* The variables that a step's options add beside the model's: sums, saved copies and averages. */
#ifndef STEPC_STEP_COMPANIONS_H
#define STEPC_STEP_COMPANIONS_H

#include "step/step.h"

/* Sets step->accumulated_runs from the first stage's graph, before its variables are declared.
 * Refuses to share that count with a step that trains wholly other parameters. */
stepc_status stepc_find_sums(stepc_step *step, stepc_graph *first,
                             const stepc_step_options *options, stepc_error *err);

/* Gives the averages and saved copies from number `first_new` on the values of their originals. */
void stepc_start_copies(const stepc_step *step, size_t first_new);

void stepc_drop_sums(const stepc_step *step);

#endif
