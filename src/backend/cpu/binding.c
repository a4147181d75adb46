#include "backend/cpu/binding.h"

#include "backend/cpu/budget.h"

bool stepc_bind_program(stepc_binding *binding, const stepc_program *program,
                        stepc_executor_setup setup, const stepc_budget *budget, int64_t batch)
{
    stepc_sequence *sequence = &binding->sequence;
    stepc_binding_free(binding);
    if (!stepc_sequence_init(sequence, program))
        return false;
    if (budget->bytes == 0)
        stepc_arrange(sequence, NULL);
    else if (!stepc_arrange_within(sequence, setup, batch, budget->bytes - budget->other_bytes))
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
    *binding = (stepc_binding){0};
}
