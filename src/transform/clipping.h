/* The size of the gradients, and its limits. */
#ifndef STEPC_TRANSFORM_CLIPPING_H
#define STEPC_TRANSFORM_CLIPPING_H

#include "transform/gradients.h"

/* The 2-norm of all gradients but those that match `except`. */
stepc_value *stepc_gradient_norm(stepc_graph *g, stepc_gradients gradients, stepc_patterns except);

void stepc_clip_gradients(stepc_graph *g, stepc_gradients gradients, const stepc_clipping *clip);

#endif
