#include "backend/cpu/profile.h"

#include <stdio.h>

void stepc_profile_launch(void *profile, size_t launch)
{
    stepc_profile *self = profile;
    double now = stepc_seconds();
    if (self->fastest[launch] == 0 || now - self->last_time < self->fastest[launch])
        self->fastest[launch] = now - self->last_time;
    self->last_time = now;
}

void stepc_print_profile(const stepc_profile *profile, const stepc_program *program,
                         const stepc_executor *executor)
{
    static const char *const kinds[] = {"tiles", "kernel", "merge", "check", "call"};
    static const char *const phases[] = {"forward", "backward", "update"};
    fprintf(stderr, "launch\tphase\tkind\tfunction\tbest_ms\tGFLOP/s\toperation\tmatrix\tlayer\n");
    for (size_t i = 0; i < program->plan.launch_count; i++) {
        const stepc_launch *launch = &program->plan.launches[i];
        const stepc_node *origin = program->origins.at[i].node;
        stepc_shape matrix = {2,
                              {stepc_dim_product(launch->segments, launch->rows), launch->columns}};
        double seconds = profile->fastest[i];
        fprintf(stderr, "%zu\t%s\t%s\t%d\t%.3f\t%.0f\t%s\t%s\t%s\n", i, phases[origin->phase],
                kinds[launch->kind], launch->has_function ? (int)launch->function : -1,
                1e3 * seconds, seconds > 0 ? 1e-9 * stepc_executor_flops(executor, i) / seconds : 0,
                origin->op->name,
                launch->kind == STEPC_LAUNCH_MERGE ? "" : stepc_describe_shape(&matrix).text,
                origin->scope);
    }
}
