/* Calls builders by name, for bindings and graph files.
 *
 * A call is a JSON array of a builder's name, without "stepc_", and its arguments:
 *
 *     ["input", "x", "float32", [[1, 1], 3]]      value 0, of shape [B, 3]
 *     ["sum", 0, [1], false]                      value 1
 *
 * Every call takes the next number, even one that has no result, and later calls name their
 * operands by those numbers. docs/graph-files.md lists the calls. Errors go to the graph. */
#ifndef STEPC_SCRIPT_H
#define STEPC_SCRIPT_H

#include "stepc/graph.h"

STEPC_BEGIN_API

typedef struct stepc_script stepc_script;

/* Borrows the graph for life. Without memory it fails the graph and returns NULL, which the other
 * functions accept. */
stepc_script *stepc_script_create(stepc_graph *graph);
void stepc_script_free(stepc_script *script);

/* Returns the call's result: NULL if it has none, or failed. */
stepc_value *stepc_script_call(stepc_script *script, const char *json);

/* Gives the next number to a value that was built in another way. */
void stepc_script_add(stepc_script *script, stepc_value *value);

STEPC_END_API

#endif
