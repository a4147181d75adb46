/* Computes an activation again in the backward pass, where that is nearly free. */
#ifndef STEPC_BACKEND_CPU_RECOMPUTE_H
#define STEPC_BACKEND_CPU_RECOMPUTE_H

#include "backend/cpu/term.h"

/* Runs once the roots are chosen. False without memory. */
bool stepc_recompute_activations(stepc_terms *terms);

#endif
