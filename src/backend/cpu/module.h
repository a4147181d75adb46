/* Turns generated C into loaded code, through the C compiler and a disk cache. */
#ifndef STEPC_BACKEND_CPU_MODULE_H
#define STEPC_BACKEND_CPU_MODULE_H

#include <stdbool.h>

#include "stepc/error.h"

typedef struct stepc_module stepc_module;

/* `flags` ends with NULL and holds the optimisation and instruction-set flags; those that make a
 * shared library linked to libm are added here. On success the caller owns *module. */
stepc_status stepc_module_load(const char *source, const char *const *flags, stepc_module **module,
                               stepc_error *err);

/* NULL if the module does not export `name`. */
const void *stepc_module_symbol(const stepc_module *module, const char *name);

bool stepc_module_was_cached(const stepc_module *module);

void stepc_module_free(stepc_module *module);

#endif
