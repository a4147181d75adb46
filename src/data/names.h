/* A list of strings that owns them: class names, paths or messages. */
#ifndef STEPC_DATA_NAMES_H
#define STEPC_DATA_NAMES_H

#include <stdint.h>

#include "stepc/error.h"

/* Start from {0}. */
typedef struct {
    char **items;
    int64_t count, capacity;
} stepc_names;

stepc_status stepc_names_add(stepc_names *names, stepc_error *err, const char *format, ...)
    STEPC_PRINTF(3, 4);

/* Replaces the list by a copy of `source`. */
stepc_status stepc_names_assign(stepc_names *names, const stepc_names *source, stepc_error *err);

/* The index of a name, or -1. `guess` is tried first, and then those after it. */
int64_t stepc_names_find(const stepc_names *names, const char *name, int64_t guess);

/* timm's natural order: case is ignored and digits count as numbers, so b2 is before B10. */
void stepc_names_sort(stepc_names *names);

void stepc_names_free(stepc_names *names);

#endif
