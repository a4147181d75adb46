/* A growing array. A failed allocation is sticky, so check `failed` once, at the end. */
#ifndef STEPC_BASE_LIST_H
#define STEPC_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* Start from {0}. */
#define STEPC_LIST(type)        \
    struct {                    \
        type *at;               \
        size_t count, capacity; \
        bool failed;            \
    }

/* Free `at` when done. */
#define STEPC_APPEND(list, ...)                                                         \
    do {                                                                                \
        (list)->at = stepc_list_grow((list)->at, (list)->count, &(list)->capacity,      \
                                     sizeof(__typeof__(*(list)->at)), &(list)->failed); \
        if (!(list)->failed)                                                            \
            (list)->at[(list)->count++] = (__VA_ARGS__);                                \
    } while (0)

/* For STEPC_APPEND: returns the elements with room for one more, or unchanged after a failure. */
void *stepc_list_grow(void *elements, size_t count, size_t *capacity, size_t element_size,
                      bool *failed);

#endif
