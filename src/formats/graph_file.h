/* The inside of a graph file: safetensors, with the graphs as JSON in its metadata. */
#ifndef STEPC_FORMATS_GRAPH_FILE_H
#define STEPC_FORMATS_GRAPH_FILE_H

#include <jansson.h>

#include "base/region.h"
#include "stepc/graph_file.h"

/* The metadata entry that makes a safetensors file a graph file. */
#define STEPC_GRAPH_FORMAT_KEY "stepc_graph_format"

struct stepc_graph_file {
    stepc_weights_file *tensors; /* NULL if only JSON was parsed. */
    json_t *json;                /* Owns the description's strings. */
    stepc_region region;         /* Owns its lists. */
    stepc_graph *variables;      /* Declares those of both graphs, and nothing else. */
    stepc_graph_description description;
};

/* Fills in a zeroed file from its JSON. Errors do not name the file. Close it after one too. */
stepc_status stepc_read_graphs(stepc_graph_file *file, const char *json, stepc_error *err);

/* The part of that which builds both graphs, to check them and to describe their ends. */
stepc_status stepc_inspect_graphs(stepc_graph_file *file, stepc_error *err);

#endif
