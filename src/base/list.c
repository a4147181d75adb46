#include "base/list.h"

#include <stdlib.h>

void *stepc_list_grow(void *elements, size_t count, size_t *capacity, size_t element_size,
                      bool *failed)
{
    if (*failed || count < *capacity)
        return elements;
    size_t larger = 2 * count + 16;
    size_t bytes = 0;
    void *grown =
        __builtin_mul_overflow(larger, element_size, &bytes) ? NULL : realloc(elements, bytes);
    *failed = !grown;
    if (!grown)
        return elements;
    *capacity = larger;
    return grown;
}
