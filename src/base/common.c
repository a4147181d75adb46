#include "base/common.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

void stepc_error_format(stepc_error *err, stepc_status status, const char *format, ...)
{
    if (!err)
        return;
    /* Formatted apart, so that a message may quote the one that it replaces. */
    char message[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof message) {
        size_t cut = sizeof message - sizeof "...";
        while (cut > 0 && (message[cut] & 0xC0) == 0x80)
            cut--;
        memcpy(message + cut, "...", sizeof "...");
    }
    err->status = status;
    memcpy(err->message, message, strlen(message) + 1);
}

double stepc_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
