#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool make_room(stepc_text *text, size_t extra)
{
    size_t needed = text->length + extra + 1;
    if (needed <= text->capacity)
        return true;
    size_t capacity = needed + text->capacity;
    char *data = realloc(text->data, capacity);
    if (!data)
        return false;
    text->data = data;
    text->capacity = capacity;
    return true;
}

void stepc_text_vadd(stepc_text *text, const char *format, va_list arguments)
{
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (text->failed || length < 0 || !make_room(text, (size_t)length)) {
        text->failed = true;
        return;
    }
    vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void stepc_text_add(stepc_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    stepc_text_vadd(text, format, arguments);
    va_end(arguments);
}

const char *stepc_text_string(const stepc_text *text)
{
    return text->data ? text->data : "";
}

void stepc_text_free(stepc_text *text)
{
    free(text->data);
    *text = (stepc_text){0};
}

char *stepc_format(const char *format, ...)
{
    stepc_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    stepc_text_vadd(&text, format, arguments);
    va_end(arguments);
    return text.data;
}

stepc_number_text stepc_grouped(int64_t count)
{
    char digits[24];
    stepc_number_text grouped = {0};
    char *end = grouped.text;
    for (int length = snprintf(digits, sizeof digits, "%" PRId64, count), i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return grouped;
}
