#include "transform/rewrite.h"

#include <stdlib.h>
#include <string.h>

#include "graph/op.h"

typedef struct {
    bool decomposes;
    const bool *needed; /* By value. NULL keeps everything. */
} rewrite_rules;

static bool is_kept(const stepc_node *node, const bool *needed)
{
    bool kept = !needed || node->op->kind == STEPC_OP_EFFECT || node->op == &stepc_op_input ||
                node->op == &stepc_op_variable;
    for (int i = 0; !kept && i < node->result_count; i++)
        kept = needed[node->out[i].id];
    return kept;
}

static const char *copy_text(stepc_graph *g, const char *text)
{
    const char *copy = stepc_region_string(&g->region, text);
    if (!copy)
        stepc_out_of_memory(g);
    return copy ? copy : "";
}

static void rebuild_node(stepc_graph *g, const stepc_node *node, bool decomposes,
                         stepc_value **rebuilt)
{
    stepc_value *operands[STEPC_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = rebuilt[node->in[i]->id];
    if (strcmp(g->scope.path, node->scope) != 0)
        g->scope.path = copy_text(g, node->scope);
    g->phase = node->phase;

    if (decomposes && node->op->decompose) {
        rebuilt[node->out->id] = node->op->decompose(g, operands, &node->attr);
        return;
    }
    stepc_node *copy = stepc_add_node(g, node->op, operands, &node->attr);
    for (int i = 0; copy && i < node->result_count; i++)
        rebuilt[node->out[i].id] = &copy->out[i];
}

static stepc_graph *rewrite(const stepc_graph *source, rewrite_rules rules, stepc_value **tracked)
{
    stepc_graph *g = stepc_graph_create();
    if (!g || stepc_graph_status(source, &g->error) != STEPC_OK)
        return g;
    stepc_value **rebuilt = calloc(source->value_count + 1, sizeof(stepc_value *));
    if (!rebuilt) {
        stepc_out_of_memory(g);
        return g;
    }
    g->random_streams = source->random_streams;
    g->minimum_batch = source->minimum_batch;
    if (source->minimum_batch_reason)
        g->minimum_batch_reason = copy_text(g, source->minimum_batch_reason);

    for (const stepc_node *node = source->first; node && stepc_graph_ok(g); node = node->next)
        if (is_kept(node, rules.needed))
            rebuild_node(g, node, rules.decomposes, rebuilt);
    g->scope.path = "";
    if (tracked && *tracked)
        *tracked = rebuilt[(*tracked)->id];
    free(rebuilt);
    return g;
}

stepc_graph *stepc_copy_graph(const stepc_graph *source, stepc_value **tracked)
{
    return rewrite(source, (rewrite_rules){0}, tracked);
}

stepc_graph *stepc_decompose(const stepc_graph *source)
{
    return rewrite(source, (rewrite_rules){.decomposes = true}, NULL);
}

stepc_graph *stepc_prune(const stepc_graph *source)
{
    bool *needed = source ? calloc(source->value_count + 1, sizeof *needed) : NULL;
    if (!needed)
        return NULL;
    for (const stepc_node *node = source->last; node; node = node->previous)
        if (is_kept(node, needed))
            for (int i = 0; i < node->operand_count; i++)
                needed[node->in[i]->id] = true;
    stepc_graph *pruned = rewrite(source, (rewrite_rules){.needed = needed}, NULL);
    free(needed);
    return pruned;
}
