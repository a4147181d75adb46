/* Turns a graph of primitives into terms, choosing the memory order of every tensor. */
#ifndef STEPC_BACKEND_CPU_LOWER_H
#define STEPC_BACKEND_CPU_LOWER_H

#include "backend/backend.h"
#include "backend/cpu/term.h"

/* False without memory. The terms live in `region`. */
bool stepc_lower(const stepc_job *job, stepc_region *region, stepc_terms *terms);

#endif
