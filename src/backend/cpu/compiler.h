/* Runs the user's C compiler: $CC, or cc. No shell is involved. */
#ifndef STEPC_BACKEND_CPU_COMPILER_H
#define STEPC_BACKEND_CPU_COMPILER_H

#include "base/text.h"
#include "stepc/error.h"

/* Adds what tells this compiler from another: its command and what it says to --version. */
stepc_status stepc_compiler_describe(stepc_text *description, stepc_error *err);

/* Builds a shared library, linked to libm, at the absolute path `output`. `flags` ends with NULL.
 */
stepc_status stepc_compiler_build(const char *source, const char *const *flags, const char *output,
                                  stepc_error *err);

#endif
