#include "runtime/system_files.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

FILE *stepc_system_open(const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

bool stepc_system_text(const char *folder, const char *name, const char *key, char *text,
                       size_t capacity)
{
    FILE *file = stepc_system_open(folder, name);
    if (!file)
        return false;
    size_t skip = strlen(key);
    bool found = false;
    while (!found && fgets(text, (int)capacity, file))
        found = strncmp(text, key, skip) == 0;
    (void)fclose(file);
    if (found)
        memmove(text, text + skip, strlen(text + skip) + 1);
    return found;
}

int64_t stepc_system_number(const char *folder, const char *name, const char *key)
{
    char text[256], *end;
    if (!stepc_system_text(folder, name, key, text, sizeof text))
        return -1;
    int64_t number = strtoll(text, &end, 10);
    return end == text ? -1 : number;
}
