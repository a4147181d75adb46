/* Chooses what to recompute, so that the arena fits a limit. */
#ifndef STEPC_BACKEND_CPU_BUDGET_H
#define STEPC_BACKEND_CPU_BUDGET_H

#include "backend/cpu/sequence.h"
#include "runtime/executor.h"

/* Arranges the sequence for a batch size, with few repeats, in at most `limit` bytes. If it finds
 * no way it takes the smallest arena that it can, and would meet a limit of that size. `setup`
 * needs no plan. `known` marks the repeats that the last search found, by launch, and spares
 * another if they fit. False without memory. */
bool stepc_arrange_within(stepc_sequence *sequence, stepc_executor_setup setup, int64_t batch,
                          int64_t limit, bool *known);

#endif
