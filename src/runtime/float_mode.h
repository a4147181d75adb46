/* Subnormal numbers are many times slower on some CPUs, so a step treats them as zero. */
#ifndef STEPC_RUNTIME_FLOAT_MODE_H
#define STEPC_RUNTIME_FLOAT_MODE_H

#include <stdint.h>

/* For the calling thread: flushes subnormals, rounds to nearest and masks traps. Returns the
 * previous mode. */
uint64_t stepc_float_mode_enter(void);
void stepc_float_mode_restore(uint64_t previous);

#endif
