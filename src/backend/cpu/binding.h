/* A program made ready for one batch size. */
#ifndef STEPC_BACKEND_CPU_BINDING_H
#define STEPC_BACKEND_CPU_BINDING_H

#include "backend/cpu/sequence.h"
#include "runtime/executor.h"

/* Start from {0}, and do not move it. */
typedef struct {
    stepc_sequence sequence;
    stepc_executor *executor;
    int64_t arena_bytes; /* -1 if they cannot be counted. It may exceed the budget. */
    bool *known_repeats; /* Kept from one batch size to the next. */
} stepc_binding;

/* Replaces what it held, and makes the choices that `like` would. That may be the binding itself.
 * `setup` needs no plan. False without memory. */
bool stepc_bind_program(stepc_binding *binding, const stepc_binding *like,
                        const stepc_program *program, stepc_executor_setup setup,
                        const stepc_budget *budget, int64_t batch);

void stepc_binding_free(stepc_binding *binding);

#endif
