/* Lowers a concat to a buffer that its operands are written into, each by the loop that computes
 * it. Concats among the operands write their own operands there, so none is copied twice. */
#ifndef STEPC_BACKEND_CPU_JOIN_H
#define STEPC_BACKEND_CPU_JOIN_H

#include "backend/cpu/view.h"

/* Of the node that `b` is lowering. `views` is by value. */
stepc_view stepc_join_views(stepc_term_builder *b, const stepc_view *views, stepc_wish wish);

#endif
