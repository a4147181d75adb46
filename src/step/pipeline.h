/* The passes between the graph that a user built and the one that a device compiles. */
#ifndef STEPC_STEP_PIPELINE_H
#define STEPC_STEP_PIPELINE_H

#include "stepc/step.h"

#define STEPC_LOSS_OUTPUT "loss"

/* The whole step in primitives: a new graph, which carries the error if there was one. */
stepc_graph *stepc_build_step_graph(const stepc_graph *graph, const stepc_step_options *options);

#endif
