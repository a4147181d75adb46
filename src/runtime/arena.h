/* Places buffers with known lifetimes in one block of memory. */
#ifndef STEPC_RUNTIME_ARENA_H
#define STEPC_RUNTIME_ARENA_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t bytes; /* 0 for a buffer that lives elsewhere. */
    size_t first_launch, last_launch;
    int64_t offset; /* The result: a multiple of 64. */
} stepc_slot;

/* Returns the arena's size, or -1 on overflow. `work` has room for `count` pointers. */
int64_t stepc_place_slots(stepc_slot *slots, size_t count, stepc_slot **work);

#endif
