/* Keeps the gradient of a table as rows and indices. */
#ifndef STEPC_TRANSFORM_SPARSE_H
#define STEPC_TRANSFORM_SPARSE_H

#include "transform/gradients.h"

/* Gives `rows` to the parameters that match. The dense gradients are left for pruning. */
void stepc_keep_rows(stepc_graph *g, stepc_gradients gradients, stepc_patterns tables);

#endif
