/* Amounts of memory as people write them. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/common.h"
#include "stepc/step.h"

/* Unlike strtod, it reads a point in every locale. */
static double read_decimal(const char **text)
{
    double number = 0, divisor = 1;
    for (; isdigit((unsigned char)**text); ++*text)
        number = 10 * number + (**text - '0');
    for (*text += **text == '.'; isdigit((unsigned char)**text); ++*text) {
        number = 10 * number + (**text - '0');
        divisor *= 10;
    }
    return number / divisor;
}

stepc_status stepc_parse_bytes(const char *text, int64_t *bytes, stepc_error *err)
{
    static const char units[] = "KMGT";
    const char *rest = text ? text : "";
    double number = read_decimal(&rest);
    rest += *rest == ' ';
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        number = ldexp(number, 10 * (int)(unit - units + 1));
        rest += strcasecmp(rest + 1, "iB") == 0 ? 2 : 1;
    }
    if ((*rest && strcasecmp(rest, "B") != 0) || !(number >= 1 && number < 0x1p62))
        return stepc_fail(err, STEPC_ERR_INPUT, "'%s' is no amount of memory, such as 800M or 1.5G",
                          text ? text : "");
    *bytes = (int64_t)number;
    return STEPC_OK;
}
