#include "transform/setting_checks.h"

#include <stdlib.h>

#include "graph/query.h"
#include "transform/rewrite.h"

static bool is_declaration(const stepc_node *node, const void *context)
{
    (void)context;
    return stepc_is_declaration(node);
}

/* `varies` tells by value whether it depends on more than hyperparameters. */
static bool reads_what_varies(const stepc_node *node, const bool *varies)
{
    bool reads = node->op->kind == STEPC_OP_CALL || node->op == &stepc_op_size ||
                 (stepc_is_declaration(node) && node->attr.integer != STEPC_ROLE_HYPERPARAMETER);
    for (int i = 0; i < node->operand_count; i++)
        reads = reads || varies[node->in[i]->id];
    return reads;
}

static bool is_setting_check(const stepc_node *node, const void *varies)
{
    return node->op == &stepc_op_check && node->phase == STEPC_PHASE_UPDATE &&
           !reads_what_varies(node, varies);
}

void stepc_copy_setting_checks(stepc_graph *g, const stepc_graph *source)
{
    bool *varies = source ? calloc(source->value_count + 1, sizeof *varies) : NULL;
    if (!varies) {
        stepc_out_of_memory(g);
        return;
    }
    for (const stepc_node *node = source->first; node; node = node->next)
        for (int i = 0; i < node->result_count; i++)
            varies[node->out[i].id] = reads_what_varies(node, varies);
    stepc_rewrite_into(g, source,
                       (stepc_rewrite_rules){.is_wanted = is_setting_check, .context = varies});
    free(varies);
}

stepc_graph *stepc_hoist_setting_checks(const stepc_graph *source)
{
    stepc_graph *g = stepc_rewrite(source, (stepc_rewrite_rules){.is_wanted = is_declaration});
    stepc_copy_setting_checks(g, source);
    stepc_rewrite_into(g, source, (stepc_rewrite_rules){0});
    return g;
}
