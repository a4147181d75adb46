#include "backend/cpu/binding.h"

#include <stdlib.h>
#include <string.h>

#include "backend/cpu/budget.h"

bool stepc_bind_program(stepc_binding *binding, const stepc_binding *like,
                        const stepc_program *program, stepc_executor_setup setup,
                        const stepc_budget *budget, int64_t batch)
{
    stepc_sequence *sequence = &binding->sequence;
    bool *known = calloc(program->plan.launch_count + 1, sizeof *known);
    if (known && like->known_repeats)
        memcpy(known, like->known_repeats, program->plan.launch_count * sizeof *known);
    stepc_binding_free(binding);
    binding->known_repeats = known;
    if (!known || !stepc_sequence_init(sequence, program))
        return false;
    if (budget->bytes == 0)
        stepc_arrange(sequence, NULL);
    else if (!stepc_arrange_within(sequence, setup, batch, budget->bytes - budget->other_bytes,
                                   known))
        return false;
    setup.plan = &sequence->plan;
    binding->executor = stepc_executor_create(&setup);
    if (binding->executor)
        binding->arena_bytes = stepc_executor_bind(binding->executor, batch);
    return binding->executor;
}

void stepc_binding_free(stepc_binding *binding)
{
    stepc_executor_free(binding->executor);
    stepc_sequence_free(&binding->sequence);
    free(binding->known_repeats);
    *binding = (stepc_binding){0};
}
