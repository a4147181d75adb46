/* STEPC_DEBUG=plan: times each launch, and lists the plan when the step is freed. */
#ifndef STEPC_BACKEND_CPU_PROFILE_H
#define STEPC_BACKEND_CPU_PROFILE_H

#include "backend/cpu/program.h"
#include "runtime/executor.h"

typedef struct {
    double *fastest; /* Seconds for each launch; 0 until it has run. */
    double last_time;
} stepc_profile;

/* An observer for the executor. Set last_time before each run. */
void stepc_profile_launch(void *profile, size_t launch);

/* To standard error. */
void stepc_print_profile(const stepc_profile *profile, const stepc_program *program,
                         const stepc_executor *executor);

#endif
