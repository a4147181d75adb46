/* Gradient accumulation, in two graphs that meet in variables. One runs for each batch and adds to
 * sums. The other takes no batch and makes the update, so it can run after any number of them. */
#ifndef STEPC_TRANSFORM_ACCUMULATION_H
#define STEPC_TRANSFORM_ACCUMULATION_H

#include "transform/gradients.h"

/* Before the name of a parameter, its sum. Before that of a variable, its copy for a skip. */
#define STEPC_SUM_PREFIX "stepc.accumulated."
#define STEPC_SAVED_PREFIX "stepc.saved."

/* The int64 variable that counts the batches in the sums. Here and below, `name` is the option
 * accumulation_name. */
stepc_value *stepc_accumulated_runs(stepc_graph *g, const char *name);

/* Whether a variable is one of the sums, or a copy that a skipped update goes back to. */
bool stepc_serves_accumulation(const char *variable);

/* ---- For each batch ---- */

/* Adds the gradients and the loss, each `samples` times. */
void stepc_accumulate(stepc_graph *g, const char *name, stepc_gradients gradients,
                      stepc_value *loss, stepc_value *samples);

/* Keeps the variables that `g` assigns as they were before the first batch of an update. */
void stepc_save_for_skipping(stepc_graph *g, const char *name);

/* ---- For the update ---- */

/* The means of what stepc_accumulate was given, in another graph. */
stepc_gradients stepc_mean_gradients(stepc_graph *update, const char *name,
                                     stepc_gradients gradients);
stepc_value *stepc_mean_loss(stepc_graph *update, const char *name);

/* Brings back what stepc_save_for_skipping kept in `saver`, unless `updates`. */
void stepc_restore_unless(stepc_graph *update, const stepc_graph *saver, stepc_value *updates);

void stepc_clear_sums(stepc_graph *update, const char *name, stepc_gradients gradients);

#endif
