#include "base/json.h"

#include <stdlib.h>
#include <string.h>

json_t *stepc_json_text(const char *text)
{
    json_t *json = json_string(text);
    char *ascii = json ? NULL : strdup(text);
    if (!ascii)
        return json;
    for (char *c = ascii; *c; c++)
        *c = *c & 0x80 ? '?' : *c;
    json = json_string(ascii);
    free(ascii);
    return json;
}

json_t *stepc_json_count(double count)
{
    return count < 0x1p63 ? json_integer((json_int_t)count) : json_real(count);
}
