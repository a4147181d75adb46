/* Failures are a status and a message. The library never prints, exits or aborts on input. */
#ifndef STEPC_ERROR_H
#define STEPC_ERROR_H

#include "stepc/api.h"

STEPC_BEGIN_API

typedef enum {
    STEPC_OK = 0,
    STEPC_ERR_INPUT,            /* A bad argument, name, label or file content. */
    STEPC_ERR_SHAPE,            /* Shapes or element types that do not fit together. */
    STEPC_ERR_UNSUPPORTED,      /* Valid, but this device or build cannot do it. */
    STEPC_ERR_MISSING_GRADIENT, /* The loss does not reach a parameter. */
    STEPC_ERR_NUMERIC,          /* The loss is not finite. */
    STEPC_ERR_MEMORY,
    STEPC_ERR_IO,       /* The system refused to read or write. */
    STEPC_ERR_COMPILER, /* The C compiler is missing or failed. */
    STEPC_ERR_INTERNAL, /* A bug in stepc. */
} stepc_status;

/* Filled in by a call that fails and untouched otherwise. Any `stepc_error *` may be NULL. */
typedef struct {
    stepc_status status;
    char message[2048]; /* UTF-8. Names the layer, operation, shape or file at fault. */
} stepc_error;

STEPC_END_API

#endif
