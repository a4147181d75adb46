/* Reads the small text files in which Linux describes the machine and the container. */
#ifndef STEPC_RUNTIME_SYSTEM_FILES_H
#define STEPC_RUNTIME_SYSTEM_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* NULL if folder/name cannot be read. */
FILE *stepc_system_open(const char *folder, const char *name);

/* Copies what follows `key` on the first line that starts with it. "" picks the first line. */
bool stepc_system_text(const char *folder, const char *name, const char *key, char *text,
                       size_t capacity);

/* The same, as a number. Negative if the file, the key or the number is missing. */
int64_t stepc_system_number(const char *folder, const char *name, const char *key);

#endif
