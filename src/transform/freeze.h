/* Keeps chosen parameters, and the statistics of their layers, as they are. */
#ifndef STEPC_TRANSFORM_FREEZE_H
#define STEPC_TRANSFORM_FREEZE_H

#include "graph/node.h"
#include "stepc/step.h"

bool stepc_is_frozen(const stepc_step_options *options, const char *name);

/* A copy that assigns no frozen variable, and normalizes by frozen running statistics in place of
 * the batch's. `tracked` is as in stepc_rewrite_rules. */
stepc_graph *stepc_freeze(const stepc_graph *source, const stepc_step_options *options,
                          stepc_value **tracked, size_t tracked_count);

#endif
