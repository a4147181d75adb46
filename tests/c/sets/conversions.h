/* The conversions of runtime/narrow.h as each kernel set builds them. */
#ifndef STEPC_TESTS_SETS_CONVERSIONS_H
#define STEPC_TESTS_SETS_CONVERSIONS_H

#include "runtime/kernels/kernels.h"

/* Counts are multiples of 16. */
typedef struct {
    const char *name;
    void (*widen)(stepc_storage storage, const uint16_t *from, float *to, int64_t count);
    void (*narrow)(stepc_storage storage, const float *from, uint16_t *to, int64_t count);
} conversions;

#endif
