/* Refuses options that make no sense, alone or for the graph. */
#ifndef STEPC_STEP_OPTIONS_H
#define STEPC_STEP_OPTIONS_H

#include "stepc/step.h"

stepc_status stepc_check_options(const stepc_graph *graph, const stepc_step_options *options,
                                 stepc_error *err);

#endif
