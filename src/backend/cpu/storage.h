/* Mixed precision: decides which of the tensors that fusion left in memory take 16 bits. */
#ifndef STEPC_BACKEND_CPU_STORAGE_H
#define STEPC_BACKEND_CPU_STORAGE_H

#include "backend/cpu/term.h"

/* Gives those terms the storage `narrow`. False without memory. */
bool stepc_choose_storage(stepc_terms *terms, stepc_storage narrow);

#endif
