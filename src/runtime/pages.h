/* Large blocks of zeroed memory straight from the system, on huge pages where it grants them. */
#ifndef STEPC_RUNTIME_PAGES_H
#define STEPC_RUNTIME_PAGES_H

#include <stddef.h>

/* NULL if the system refuses. */
void *stepc_pages_map(size_t bytes);

/* `bytes` is what was mapped. Accepts NULL. */
void stepc_pages_unmap(void *pages, size_t bytes);

#endif
