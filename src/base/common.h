/* Small helpers for every layer above the runtime. */
#ifndef STEPC_BASE_COMMON_H
#define STEPC_BASE_COMMON_H

#include "stepc/error.h"

#define STEPC_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Fills `err`, which may be NULL. An overlong message is cut between characters. */
void stepc_error_format(stepc_error *err, stepc_status status, const char *format, ...)
    STEPC_PRINTF(3, 4);

/* The same as an expression that yields `status`, in a form that static analysis can follow. */
#define stepc_fail(err, status, ...) (stepc_error_format(err, status, __VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. */
#define STEPC_TRY(call)               \
    do {                              \
        stepc_status tried_ = (call); \
        if (tried_ != STEPC_OK)       \
            return tried_;            \
    } while (0)

/* Seconds on a clock that never jumps. */
double stepc_seconds(void);

#endif
