/* The inside of a script: its numbered values, and the builders that it can name. */
#ifndef STEPC_GRAPH_SCRIPT_SCRIPT_H
#define STEPC_GRAPH_SCRIPT_SCRIPT_H

#include <jansson.h>

#include "base/list.h"
#include "graph/node.h"
#include "stepc/script.h"

struct stepc_script {
    stepc_graph *graph;
    STEPC_LIST(stepc_value *) values;
};

enum {
    STEPC_MOST_ARGUMENTS = 8
};

/* A builder's signature has one of these letters for each argument. */
typedef union {
    stepc_value *value; /* v: the number of an earlier call */
    struct {
        stepc_value **at;
        size_t count;
    } values;          /* V: a list of them */
    double number;     /* n: a number, "inf", "-inf" or "nan" */
    int64_t integer;   /* i */
    int64_t pair[2];   /* p: two integers */
    bool flag;         /* b */
    const char *text;  /* s */
    int axis;          /* a */
    stepc_axes axes;   /* A: a list of axes */
    stepc_dim dim;     /* d: a size, or [coefficient, power of the batch] */
    stepc_shape shape; /* D: a list of those */
    stepc_dtype dtype; /* t: "float32", "float64", "int64" or "bool" */
    stepc_role role;   /* r: "parameter", "buffer", "progress", "hyperparameter" or "constant" */
} stepc_script_argument;

/* One of the four functions is set. */
typedef struct {
    const char *name, *signature;
    stepc_value *(*unary)(stepc_graph *g, stepc_value *x);
    stepc_value *(*binary)(stepc_graph *g, stepc_value *a, stepc_value *b);
    stepc_value *(*general)(stepc_graph *g, const stepc_script_argument *a);
    void (*effect)(stepc_graph *g, const stepc_script_argument *a);
} stepc_named_builder;

/* NULL if there is none. */
const stepc_named_builder *stepc_find_builder(const char *name);

/* False if `json` is not what `letter` stands for. Results borrow from `json` and the graph. */
bool stepc_read_argument(stepc_script *script, char letter, const json_t *json,
                         stepc_script_argument *argument);

/* What a letter of a signature stands for, to follow "it must be". */
const char *stepc_describe_argument(char letter);

/* stepc_script_call for a call that is parsed already. */
stepc_value *stepc_script_apply(stepc_script *script, const json_t *call);

#endif
