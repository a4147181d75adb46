#include "step/pipeline.h"

#include <math.h>

#include "transform/gradients.h"
#include "transform/rewrite.h"

static stepc_graph *(*const FINAL_PASSES[])(const stepc_graph *) = {stepc_decompose, stepc_prune};

static void add_training(stepc_graph *g, stepc_value *loss, const stepc_step_options *options)
{
    if (!stepc_accepts(g, loss))
        return;
    if (loss->dtype != STEPC_F32 || loss->shape.rank != 0)
        stepc_graph_fail(g, STEPC_ERR_SHAPE, "the loss must be a float32 scalar, not %s %s",
                         stepc_dtype_name(loss->dtype), stepc_describe_shape(&loss->shape).text);
    stepc_output(g, STEPC_LOSS_OUTPUT, loss);
    stepc_value *is_finite = stepc_less(g, stepc_abs(g, loss), stepc_constant(g, INFINITY));
    stepc_check(g, is_finite, loss, STEPC_ERR_NUMERIC, "the loss is not finite");

    size_t count;
    const stepc_trainable *trainables = stepc_add_gradients(g, loss, options->allow_unused, &count);
    if (!trainables)
        return;
    g->phase = STEPC_PHASE_UPDATE;
    options->optimizer.build(g, trainables, count, options->optimizer.config);
}

static const char *options_fault(const stepc_graph *graph, const stepc_step_options *options)
{
    if (options->loss && options->loss->node->graph != graph)
        return "the loss belongs to another graph";
    if (options->loss && !options->optimizer.build)
        return "there is a loss but no optimizer";
    if (!options->loss && options->optimizer.build)
        return "there is an optimizer but no loss";
    return NULL;
}

stepc_graph *stepc_build_step_graph(const stepc_graph *graph, const stepc_step_options *options)
{
    const char *fault = options_fault(graph, options);
    stepc_value *loss = fault ? NULL : options->loss;
    stepc_graph *g = stepc_copy_graph(graph, &loss);
    if (fault)
        stepc_graph_fail(g, STEPC_ERR_INPUT, "%s", fault);
    else if (options->loss)
        add_training(g, loss, options);

    for (size_t i = 0; i < STEPC_COUNT(FINAL_PASSES) && stepc_graph_ok(g); i++) {
        stepc_graph *next = FINAL_PASSES[i](g);
        stepc_graph_free(g);
        g = next;
    }
    return g;
}
