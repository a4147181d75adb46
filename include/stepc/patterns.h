/* Chooses variables by name. */
#ifndef STEPC_PATTERNS_H
#define STEPC_PATTERNS_H

#include <stdbool.h>
#include <stddef.h>

#include "stepc/api.h"

STEPC_BEGIN_API

/* Shell globs that match whole names. `*` crosses dots, and any name matches itself. */
typedef struct {
    const char *const *at;
    size_t count;
} stepc_patterns;

/* STEPC_PATTERNS("stem.*", "*.bias"). It lasts as long as the enclosing block. */
#define STEPC_PATTERNS(...)                          \
    ((stepc_patterns){(const char *[]){__VA_ARGS__}, \
                      sizeof((const char *[]){__VA_ARGS__}) / sizeof(const char *)})

/* Whether any of them matches. */
bool stepc_patterns_match(stepc_patterns patterns, const char *name);

STEPC_END_API

#endif
