/* A growing string. A failed allocation is sticky, so check `failed` once, at the end. */
#ifndef STEPC_BASE_TEXT_H
#define STEPC_BASE_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "stepc/api.h"

/* Start from {0}. */
typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} stepc_text;

void stepc_text_add(stepc_text *text, const char *format, ...) STEPC_PRINTF(2, 3);
void stepc_text_vadd(stepc_text *text, const char *format, va_list arguments) STEPC_PRINTF(2, 0);

/* Never NULL. */
const char *stepc_text_string(const stepc_text *text);

void stepc_text_free(stepc_text *text);

/* A formatted string for the caller to free, or NULL without memory. */
char *stepc_format(const char *format, ...) STEPC_PRINTF(1, 2);

/* "25,557,032", by value so that it can stand among the arguments of a message. */
typedef struct {
    char text[32];
} stepc_number_text;

/* `count` is not negative. */
stepc_number_text stepc_grouped(int64_t count);

#endif
