#include "stepc/patterns.h"

#include <fnmatch.h>
#include <string.h>

bool stepc_patterns_match(stepc_patterns patterns, const char *name)
{
    for (size_t i = 0; name && patterns.at && i < patterns.count; i++) {
        const char *pattern = patterns.at[i];
        if (pattern && (strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0))
            return true;
    }
    return false;
}
