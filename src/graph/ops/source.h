/* Variables that stepc declares for itself. */
#ifndef STEPC_GRAPH_OPS_SOURCE_H
#define STEPC_GRAPH_OPS_SOURCE_H

#include "stepc/graph.h"

/* Starts as the state's seed. */
#define STEPC_SEED_VARIABLE "stepc.random.seed"

/* An int64 scalar of role PROGRESS whose name ignores the current scope. */
stepc_value *stepc_global_counter(stepc_graph *g, const char *name);

/* Exactly one. */
bool stepc_is_role(stepc_role role);

#endif
