/* A graph file holds a model's training graph, its evaluation graph and its weights. Python's
 * stepc.save writes one, and docs/graph-files.md has the format. The file is data: opening it
 * passes its calls through the checks of the builders, and runs nothing. */
#ifndef STEPC_GRAPH_FILE_H
#define STEPC_GRAPH_FILE_H

#include "stepc/weights.h"

STEPC_BEGIN_API

typedef struct stepc_graph_file stepc_graph_file;

/* Checks the whole file but for the weights' values. On success the caller closes *file; on failure
 * it is NULL. */
stepc_status stepc_graph_file_open(const char *path, stepc_graph_file **file, stepc_error *err);
void stepc_graph_file_close(stepc_graph_file *file);

/* ---- What is in it ---- */

typedef struct {
    const char *name; /* NULL for an output. */
    stepc_dtype dtype;
    stepc_shape shape;
} stepc_port;

typedef struct {
    const double *values; /* One for each channel, or one for all. */
    size_t count;
} stepc_channel_values;

/* Whatever the file does not give is NULL or 0. */
typedef struct {
    const char *name;
    const char *head; /* As in stepc_load_options. */
    /* The model's `input_count` inputs, and then the `target_count` that only training takes. */
    const stepc_port *inputs;
    size_t input_count, target_count;
    const stepc_port *outputs; /* Of the evaluation graph. */
    size_t output_count;
    bool has_loss;    /* Otherwise the loss is cross-entropy, and the target int64 labels [B]. */
    bool has_weights; /* False for the copy in a run, whose weights lie beside it. */
    const char *const *classes;
    size_t class_count;
    const stepc_alias *aliases;
    size_t alias_count;
    /* How to prepare images, with timm's meanings. The graphs do not do it. */
    stepc_channel_values mean, std;
    double crop_pct;
    const char *interpolation, *crop_mode;
} stepc_graph_description;

/* Lasts until the file is closed. NULL for a NULL file. */
const stepc_graph_description *stepc_graph_file_describe(const stepc_graph_file *file);

/* ---- Using it ---- */

typedef struct {
    bool training;
    /* NULL, or a value for each input and then, in training, each target, of the described type
     * and shape. Those that are NULL become inputs of the graph, in that order. */
    stepc_value *const *inputs;
    double smoothing; /* Of the cross-entropy. Must be 0 if the file has its own loss. */
} stepc_graph_file_options;

/* All of it belongs to the graph, and is NULL or 0 after a failure. */
typedef struct {
    stepc_value *const *outputs; /* Give those that you want to read to stepc_output. */
    size_t output_count;
    /* The first output if it is float32 [B, classes], or its operand if it is a softmax. */
    stepc_value *logits;
    stepc_value *loss; /* In training. */
} stepc_graph_values;

/* Adds one of the two graphs to `graph`, which takes any error. Variables get the file's names,
 * whatever the scope. `options` may be NULL. */
stepc_graph_values stepc_graph_file_build(const stepc_graph_file *file, stepc_graph *graph,
                                          const stepc_graph_file_options *options);

/* Declares the file's variables in `state` and fills them. The weights are the file's own, unless
 * `weights_path` names others, such as a run's. */
stepc_status stepc_graph_file_load(const stepc_graph_file *file, stepc_state *state,
                                   const char *weights_path, stepc_error *err);

/* ---- Writing one ---- */

/* Like stepc_graph_file_open, from the JSON of the graphs alone. The result has no tensors. */
stepc_status stepc_graph_file_parse(const char *json, stepc_graph_file **file, stepc_error *err);

/* Writes the graphs with the values that their variables have in `state`; without `with_weights`,
 * only the constants. Replaces `path` only when the new file is complete. */
stepc_status stepc_graph_file_save(const stepc_graph_file *file, const stepc_state *state,
                                   const char *path, bool with_weights, stepc_error *err);

STEPC_END_API

#endif
