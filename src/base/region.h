/* Memory for many small objects that die together. */
#ifndef STEPC_BASE_REGION_H
#define STEPC_BASE_REGION_H

#include <stdbool.h>
#include <stddef.h>

/* Start from {0}. */
typedef struct {
    struct stepc_region_block *newest;
    bool failed; /* Some allocation has failed. */
} stepc_region;

/* `count` zeroed elements, or NULL without memory. */
void *stepc_region_array(stepc_region *region, size_t count, size_t element_size);

#define STEPC_NEW(region, type, count) ((type *)stepc_region_array(region, count, sizeof(type)))

const char *stepc_region_string(stepc_region *region, const char *text);

void stepc_region_free(stepc_region *region);

#endif
