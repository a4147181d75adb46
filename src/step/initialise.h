/* First values of variables. */
#ifndef STEPC_STEP_INITIALISE_H
#define STEPC_STEP_INITIALISE_H

#include "stepc/state.h"

/* Fills a row-major tensor. The values depend on `seed` and the tensor's name, not on what else
 * the model holds. */
void stepc_initialise(const stepc_tensor *tensor, stepc_init init, uint64_t seed);

#endif
