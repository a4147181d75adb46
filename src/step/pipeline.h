/* From the user's graph to the graphs that a device is given. */
#ifndef STEPC_STEP_PIPELINE_H
#define STEPC_STEP_PIPELINE_H

#include "graph/node.h"
#include "stepc/step.h"

#define STEPC_LOSS_OUTPUT "loss"
#define STEPC_UPDATED_OUTPUT "stepc.updated"    /* Only where an update can be skipped. */
#define STEPC_NORM_OUTPUT "stepc.gradient_norm" /* Only with clipping. */

/* A new graph with the gradients and the update, which carries the error if there was one. When
 * the options accumulate, the update is a second graph, *update, which is otherwise NULL. */
stepc_graph *stepc_build_step_graph(const stepc_graph *graph, const stepc_step_options *options,
                                    stepc_graph **update);

/* A new graph of primitives, with nothing that its effects do not need. */
stepc_graph *stepc_finish_graph(const stepc_graph *graph);

#endif
