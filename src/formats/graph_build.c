/* Replays the calls of a graph file into a graph. */
#include <string.h>

#include "formats/graph_file.h"
#include "graph/op.h"
#include "graph/script/script.h"
#include "stepc/nn.h"

enum {
    MOST_CALLS = 1000000
};

typedef struct {
    const stepc_graph_description *description;
    stepc_graph_file_options options;
    const json_t *json; /* Of one graph. */
    stepc_graph *g;
    stepc_script *script;
    size_t inputs_seen;
} replay;

static bool is_input_call(const json_t *call)
{
    const char *name = json_string_value(json_array_get(call, 0));
    return name && strcmp(name, "input") == 0;
}

/* The caller's value for the next input, if there is one. */
static stepc_value *take_given_input(replay *r)
{
    size_t index = r->inputs_seen++;
    stepc_value *given = r->options.inputs ? r->options.inputs[index] : NULL;
    if (!given || !stepc_accepts(r->g, given))
        return NULL;
    const stepc_port *port = &r->description->inputs[index];
    if (given->dtype == port->dtype && stepc_shape_equal(&given->shape, &port->shape))
        return given;
    return stepc_graph_fail(r->g, STEPC_ERR_SHAPE, "input '%s' of %s must be %s %s, not %s %s",
                            port->name, r->description->name, stepc_dtype_name(port->dtype),
                            stepc_describe_shape(&port->shape).text, stepc_dtype_name(given->dtype),
                            stepc_describe_shape(&given->shape).text);
}

static void make_calls(replay *r)
{
    const json_t *calls = json_object_get(r->json, "calls");
    size_t count = json_array_size(calls);
    if (count == 0)
        stepc_graph_fail(r->g, STEPC_ERR_INPUT, "it has no list of \"calls\"");
    if (count > MOST_CALLS)
        stepc_graph_fail(r->g, STEPC_ERR_INPUT, "it has %zu calls; the limit is %d", count,
                         MOST_CALLS);
    stepc_scope outside = r->g->scope;
    r->g->scope = (stepc_scope){.path = ""};
    for (size_t i = 0; i < count && stepc_graph_ok(r->g); i++) {
        const json_t *call = json_array_get(calls, i);
        stepc_value *given = is_input_call(call) ? take_given_input(r) : NULL;
        if (given)
            stepc_script_add(r->script, given);
        else
            stepc_script_apply(r->script, call);
    }
    r->g->scope = outside;
}

/* NULL if the graph has no such key. */
static stepc_value *scalar_at(replay *r, const char *key)
{
    const json_t *number = json_object_get(r->json, key);
    stepc_script_argument found;
    if (!number)
        return NULL;
    if (stepc_read_argument(r->script, 'v', number, &found) && found.value->dtype == STEPC_F32 &&
        found.value->shape.rank == 0)
        return found.value;
    return stepc_graph_fail(r->g, STEPC_ERR_INPUT, "\"%s\" is not the number of a float32 scalar",
                            key);
}

static stepc_value *logits_of(stepc_value *output)
{
    const stepc_shape *shape = &output->shape;
    if (output->dtype != STEPC_F32 || shape->rank != 2 ||
        !stepc_dim_equal(shape->dims[0], STEPC_SHAPE(STEPC_BATCH).dims[0]) ||
        !stepc_dim_is_fixed(shape->dims[1]))
        return NULL;
    const stepc_node *node = output->node;
    return node->op == &stepc_op_softmax && node->attr.axes == 1U << 1 ? node->in[0] : output;
}

static stepc_value *cross_entropy(replay *r, const stepc_graph_values *values)
{
    if (!values->logits)
        return stepc_graph_fail(r->g, STEPC_ERR_SHAPE,
                                "with no loss of its own, the first output must be float32 "
                                "[B, classes] for cross-entropy, but it is %s %s",
                                stepc_dtype_name(values->outputs[0]->dtype),
                                stepc_describe_shape(&values->outputs[0]->shape).text);
    stepc_value *labels = take_given_input(r);
    if (!labels)
        labels = stepc_input(r->g, "labels", STEPC_I64, STEPC_SHAPE(STEPC_BATCH));
    return stepc_cross_entropy(r->g, values->logits, labels, r->options.smoothing);
}

static stepc_value *build_loss(replay *r, const stepc_graph_values *values)
{
    stepc_value *loss = scalar_at(r, "loss"), *penalty = scalar_at(r, "penalty");
    if (loss && r->options.smoothing != 0)
        return stepc_graph_fail(r->g, STEPC_ERR_INPUT,
                                "%s has its own loss, so smoothing does not apply",
                                r->description->name);
    if (!loss)
        loss = cross_entropy(r, values);
    return penalty ? stepc_add(r->g, loss, penalty) : loss;
}

static stepc_graph_values build(replay *r)
{
    make_calls(r);
    stepc_script_argument outputs;
    if (!stepc_read_argument(r->script, 'V', json_object_get(r->json, "outputs"), &outputs) ||
        outputs.values.count == 0) {
        stepc_graph_fail(r->g, STEPC_ERR_INPUT, "\"outputs\" is not a list of values' numbers");
        return (stepc_graph_values){0};
    }
    stepc_graph_values values = {.outputs = outputs.values.at,
                                 .output_count = outputs.values.count,
                                 .logits = logits_of(outputs.values.at[0])};
    if (r->options.training)
        values.loss = build_loss(r, &values);
    return values;
}

stepc_graph_values stepc_graph_file_build(const stepc_graph_file *file, stepc_graph *graph,
                                          const stepc_graph_file_options *options)
{
    stepc_graph_values none = {0};
    if (!file)
        stepc_graph_fail(graph, STEPC_ERR_INPUT, "the graph file is NULL");
    if (!file || !stepc_graph_ok(graph))
        return none;
    replay r = {.description = &file->description,
                .options = options ? *options : (stepc_graph_file_options){0},
                .g = graph,
                .script = stepc_script_create(graph)};
    r.json = json_object_get(file->json, r.options.training ? "training" : "evaluation");
    stepc_graph_values values = r.script ? build(&r) : none;
    stepc_script_free(r.script);
    return stepc_graph_ok(graph) ? values : none;
}
