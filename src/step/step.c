/* A compiled step: checks what it is given, drives a device, and words its failures. */
#include "stepc/step.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/backend.h"
#include "backend/elements.h"
#include "runtime/pool.h"
#include "step/pipeline.h"

enum {
    MOST_THREADS = 4096
};

static const stepc_backend *const BACKENDS[] = {&stepc_backend_cpu, &stepc_backend_reference};

typedef struct {
    const stepc_node **nodes;
    size_t count;
} node_list;

struct stepc_step {
    stepc_graph *graph;
    node_list inputs, outputs, checks, variables;
    const stepc_tensor **tensors;   /* For each variable. */
    stepc_tensor *compiled_layouts; /* The same, as they were at compile time. */
    const stepc_backend *backend;
    void *program;
    stepc_workspace workspace;
    stepc_report report;
    int64_t reserved_batch; /* 0 if none is. */
    bool has_results;
};

static node_list list_nodes(stepc_graph *g, const stepc_op *op)
{
    node_list list = {STEPC_NEW(&g->region, const stepc_node *, stepc_count_nodes(g, op)), 0};
    for (const stepc_node *node = g->first; list.nodes && node; node = node->next)
        if (node->op == op)
            list.nodes[list.count++] = node;
    return list;
}

static stepc_status index_graph(stepc_step *step, const stepc_state *state, stepc_error *err)
{
    stepc_graph *g = step->graph;
    step->inputs = list_nodes(g, &stepc_op_input);
    step->outputs = list_nodes(g, &stepc_op_output);
    step->checks = list_nodes(g, &stepc_op_check);
    step->variables = list_nodes(g, &stepc_op_variable);
    step->tensors = STEPC_NEW(&g->region, const stepc_tensor *, step->variables.count);
    step->compiled_layouts = STEPC_NEW(&g->region, stepc_tensor, step->variables.count);
    if (g->region.failed)
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory compiling a step");
    for (size_t i = 0; i < step->variables.count; i++) {
        step->tensors[i] = stepc_state_find(state, step->variables.nodes[i]->attr.text);
        step->compiled_layouts[i] = *step->tensors[i];
    }
    return STEPC_OK;
}

static stepc_status choose_backend(const char *device, const stepc_backend **backend,
                                   stepc_error *err)
{
    for (size_t i = 0; i < STEPC_COUNT(BACKENDS); i++) {
        *backend = BACKENDS[i];
        if (!device || strcmp(device, BACKENDS[i]->name) == 0)
            return STEPC_OK;
    }
    return stepc_fail(err, STEPC_ERR_INPUT, "unknown device '%s'; there are cpu and reference",
                      device);
}

static stepc_status compile(stepc_step *step, const stepc_graph *graph, stepc_state *state,
                            const stepc_step_options *options, stepc_error *err)
{
    STEPC_TRY(stepc_graph_status(graph, err));
    STEPC_TRY(choose_backend(options->device, &step->backend, err));
    if (options->threads < 0 || options->threads > MOST_THREADS)
        return stepc_fail(err, STEPC_ERR_INPUT, "cannot use %d threads; the limit is %d",
                          options->threads, MOST_THREADS);
    step->graph = stepc_build_step_graph(graph, options);
    STEPC_TRY(stepc_state_declare(state, step->graph, err));
    STEPC_TRY(index_graph(step, state, err));

    step->report.minimum_batch = step->graph->minimum_batch;
    stepc_job job = {.graph = step->graph,
                     .variables = step->tensors,
                     .threads = options->threads ? options->threads : stepc_default_threads(),
                     .workspace = &step->workspace,
                     .report = &step->report};
    return step->backend->compile(&job, &step->program, err);
}

stepc_status stepc_compile(const stepc_graph *graph, stepc_state *state,
                           const stepc_step_options *options, stepc_step **step, stepc_error *err)
{
    static const stepc_step_options defaults;
    double start = stepc_seconds();
    *step = calloc(1, sizeof **step);
    if (!*step)
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory compiling a step");
    stepc_status status = compile(*step, graph, state, options ? options : &defaults, err);
    if (status != STEPC_OK) {
        stepc_step_free(*step);
        *step = NULL;
        return status;
    }
    (*step)->report.compile_seconds = stepc_seconds() - start;
    return STEPC_OK;
}

void stepc_step_free(stepc_step *step)
{
    if (!step)
        return;
    if (step->program)
        step->backend->release(step->program);
    stepc_workspace_free(&step->workspace);
    stepc_graph_free(step->graph);
    free(step);
}

stepc_status stepc_step_reserve(stepc_step *step, int64_t batch, stepc_error *err)
{
    if (!step)
        return stepc_fail(err, STEPC_ERR_INPUT, "the step is NULL");
    step->has_results = false;
    if (batch < 1)
        return stepc_fail(err, STEPC_ERR_INPUT, "the batch size is %" PRId64 "; the least is 1",
                          batch);
    if (batch < step->graph->minimum_batch)
        return stepc_fail(err, STEPC_ERR_SHAPE,
                          "%s (the batch size is %" PRId64 "; the least is %" PRId64 ")",
                          step->graph->minimum_batch_reason, batch, step->graph->minimum_batch);
    if (batch == step->reserved_batch)
        return STEPC_OK;
    step->reserved_batch = 0;
    STEPC_TRY(step->backend->reserve(step->program, batch, err));
    step->reserved_batch = batch;
    return STEPC_OK;
}

void stepc_step_release_memory(stepc_step *step)
{
    if (!step)
        return;
    step->has_results = false;
    step->reserved_batch = 0;
    stepc_workspace_free(&step->workspace);
}

static stepc_status check_arguments(const stepc_step *step, const void *const *inputs,
                                    size_t input_count, stepc_error *err)
{
    if (input_count != step->inputs.count)
        return stepc_fail(err, STEPC_ERR_INPUT, "the step has %zu inputs but was given %zu",
                          step->inputs.count, input_count);
    for (size_t i = 0; i < input_count; i++) {
        const char *name = step->inputs.nodes[i]->attr.text;
        if (!inputs || !inputs[i])
            return stepc_fail(err, STEPC_ERR_INPUT, "input '%s' is NULL", name);
        if ((uintptr_t)inputs[i] - (uintptr_t)step->workspace.data <
            (uintptr_t)step->workspace.bytes)
            return stepc_fail(err, STEPC_ERR_INPUT,
                              "input '%s' is an output of this step, which the run would "
                              "overwrite; copy it first",
                              name);
    }
    for (size_t i = 0; i < step->variables.count; i++) {
        const stepc_tensor *tensor = step->tensors[i];
        if (memcmp(tensor->strides, step->compiled_layouts[i].strides, sizeof tensor->strides) != 0)
            return stepc_fail(err, STEPC_ERR_INPUT,
                              "variable '%s' was bound with other strides after this step was "
                              "compiled; compile it again",
                              tensor->name);
    }
    return STEPC_OK;
}

static stepc_status report_failed_check(const stepc_step *step, stepc_failed_check failure,
                                        stepc_error *err)
{
    const stepc_node *check = step->checks.nodes[failure.check];
    stepc_status status = (stepc_status)check->attr.integer;
    const char *separator = *check->scope ? ": " : "";
    double shown = isnan(failure.shown) ? NAN : failure.shown; /* Never "-nan". */
    if (check->in[0]->shape.rank == 0)
        return stepc_fail(err, status, "%s%s%s: it is %.15g", check->scope, separator,
                          check->attr.text, shown);
    return stepc_fail(err, status, "%s%s%s: position %" PRId64 " holds %.15g", check->scope,
                      separator, check->attr.text, failure.position, shown);
}

stepc_status stepc_step_run(stepc_step *step, int64_t batch, const void *const *inputs,
                            size_t input_count, stepc_error *err)
{
    if (!step)
        return stepc_fail(err, STEPC_ERR_INPUT, "the step is NULL");
    step->has_results = false;
    STEPC_TRY(check_arguments(step, inputs, input_count, err));
    STEPC_TRY(stepc_step_reserve(step, batch, err));
    stepc_failed_check failure;
    if (!step->backend->run(step->program, inputs, &failure))
        return report_failed_check(step, failure, err);
    step->has_results = true;
    step->report.steps++;
    return STEPC_OK;
}

/* The output's node, if the last run produced it. */
static const stepc_node *find_output(const stepc_step *step, const char *name, const void **data)
{
    *data = NULL;
    for (size_t i = 0; step && name && step->has_results && i < step->outputs.count; i++) {
        if (strcmp(step->outputs.nodes[i]->attr.text, name) == 0) {
            *data = step->backend->output(step->program, i);
            return step->outputs.nodes[i];
        }
    }
    return NULL;
}

const void *stepc_step_output(const stepc_step *step, const char *name)
{
    const void *data;
    find_output(step, name, &data);
    return data;
}

double stepc_step_loss(const stepc_step *step)
{
    const void *data;
    const stepc_node *output = find_output(step, STEPC_LOSS_OUTPUT, &data);
    if (!output || output->in[0]->shape.rank != 0)
        return NAN;
    return stepc_load_element(output->in[0]->dtype, data, 0);
}

const stepc_report *stepc_step_report(const stepc_step *step)
{
    return step ? &step->report : NULL;
}
