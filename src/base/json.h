/* JSON values from text and counts of any origin. */
#ifndef STEPC_BASE_JSON_H
#define STEPC_BASE_JSON_H

#include <jansson.h>

/* JSON must be UTF-8. In text that is not, each byte outside ASCII becomes '?'. NULL without
 * memory. */
json_t *stepc_json_text(const char *text);

/* An integer, unless the count is too large for one. */
json_t *stepc_json_count(double count);

#endif
