/* A graph describes one step: its inputs, variables, arithmetic (ops.h) and outputs.
 *
 * Builders report no status. The graph keeps its first error, later builders do nothing and
 * return NULL, and stepc_graph_status or stepc_compile hands the error over. A NULL graph, which
 * is what stepc_graph_create returns without memory, behaves as a failed one.
 *
 * Inputs, variables and random draws are numbered as they are built. C evaluates arguments in any
 * order, so build each of them in a statement of its own.
 *
 * Values belong to their graph and live as long as it does. Names are any UTF-8 text and are
 * copied. One thread at a time may build a graph. */
#ifndef STEPC_GRAPH_H
#define STEPC_GRAPH_H

#include "stepc/error.h"
#include "stepc/shape.h"

STEPC_BEGIN_API

typedef struct stepc_graph stepc_graph;
typedef struct stepc_value stepc_value;

stepc_graph *stepc_graph_create(void);
void stepc_graph_free(stepc_graph *graph);

/* The first error, if there was one. */
stepc_status stepc_graph_status(const stepc_graph *graph, stepc_error *err);

/* Records an error of your own builder, prefixed with the current scope. Returns NULL. */
stepc_value *stepc_graph_fail(stepc_graph *graph, stepc_status status, const char *format, ...)
    STEPC_PRINTF(3, 4);

/* Scopes nest and join with dots. They prefix the names of variables and locate errors. */
void stepc_push_scope(stepc_graph *graph, const char *format, ...) STEPC_PRINTF(2, 3);
void stepc_pop_scope(stepc_graph *graph);

/* The open scopes, joined. Empty if there are none. */
const char *stepc_current_scope(const stepc_graph *graph);

/* Both accept NULL, which reads as a float32 scalar. */
stepc_shape stepc_shape_of(const stepc_value *value);
stepc_dtype stepc_dtype_of(const stepc_value *value);

/* Data given to each run of the step, dense and row-major, in the order of declaration. */
stepc_value *stepc_input(stepc_graph *graph, const char *name, stepc_dtype dtype,
                         stepc_shape shape);

/* Makes a value readable after each run, under a name that scopes do not change. */
void stepc_output(stepc_graph *graph, const char *name, stepc_value *value);

/* What a variable is for. Roles are bits, so that a set of them can select variables. */
typedef enum {
    STEPC_ROLE_PARAMETER = 1,      /* Trained. Must get a gradient. */
    STEPC_ROLE_BUFFER = 2,         /* Part of the model, not trained: running statistics. */
    STEPC_ROLE_PROGRESS = 4,       /* Needed only to go on training: moments, counters. */
    STEPC_ROLE_HYPERPARAMETER = 8, /* Set between steps, with no recompilation. */
    STEPC_ROLE_CONSTANT = 16, /* A table that the graph needs and the model's weights leave out. */
} stepc_role;

typedef enum {
    STEPC_INIT_CONSTANT,         /* Every element is `scale`. */
    STEPC_INIT_UNIFORM,          /* Between -scale and scale. */
    STEPC_INIT_NORMAL,           /* Mean 0, standard deviation `scale`. */
    STEPC_INIT_TRUNCATED_NORMAL, /* The same, cut off at -2 and 2 like timm's trunc_normal_. */
} stepc_init_kind;

/* A variable's first value. All zeros means zeros. */
typedef struct {
    stepc_init_kind kind;
    double scale;
} stepc_init;

/* A tensor that lives in a stepc_state from step to step. The result is its value at the start of
 * the step. Its shape cannot depend on the batch. Declaring a name again returns the same
 * variable, which is how layers share weights. */
stepc_value *stepc_variable(stepc_graph *graph, const char *name, stepc_role role,
                            stepc_dtype dtype, stepc_shape shape, stepc_init init);

/* A float32 variable that is trained. */
stepc_value *stepc_parameter(stepc_graph *graph, const char *name, stepc_shape shape,
                             stepc_init init);

/* A float64 scalar that stepc_state_set changes between steps. */
stepc_value *stepc_hyperparameter(stepc_graph *graph, const char *name, double initial);

/* Gives a variable its value for the next step, at most once in a graph. All assignments take
 * effect together, after every check has passed. */
void stepc_assign(stepc_graph *graph, stepc_value *variable, stepc_value *value);

/* Some rows of a variable [N, ...], by an int64 vector. NULL rows mean the whole variable. For a
 * row that is out of range, reading gives the nearest one and assigning does nothing. Assigned rows
 * must be distinct, and the others are not touched. */
stepc_value *stepc_read_rows(stepc_graph *graph, stepc_value *variable, stepc_value *rows);
void stepc_assign_rows(stepc_graph *graph, stepc_value *variable, stepc_value *rows,
                       stepc_value *values);

/* Fails the step with `status`, changing no variable, unless all of the boolean `holds` is true.
 * The error gives `message`, the first failing position, and the element of `shown` (which has
 * the shape of `holds`) at that position. */
void stepc_check(stepc_graph *graph, stepc_value *holds, stepc_value *shown, stepc_status status,
                 const char *message);

/* Refuses smaller batches with an error that gives the current scope and `reason`. */
void stepc_require_batch(stepc_graph *graph, int64_t minimum, const char *reason);

STEPC_END_API

#endif
