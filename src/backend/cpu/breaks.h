/* Whether walks over one flat domain fit into one nest of loops. [6, 4] and [12, 2] do, as
 * [6, 2, 2]; [6, 4] and [4, 6] do not. The functions that return false may have changed `breaks`.
 */
#ifndef STEPC_BACKEND_CPU_BREAKS_H
#define STEPC_BACKEND_CPU_BREAKS_H

#include "backend/cpu/term.h"

bool stepc_add_break(stepc_breaks *breaks, stepc_dim domain, stepc_dim at);
bool stepc_add_walk_breaks(stepc_breaks *breaks, stepc_dim domain, const stepc_walk *walk);

/* Adds each of `more`, multiplied by `scale`. */
bool stepc_merge_breaks(stepc_breaks *breaks, stepc_dim domain, const stepc_breaks *more,
                        stepc_dim scale);

stepc_dim stepc_innermost_loop(const stepc_breaks *breaks, stepc_dim domain);

/* The extents of the loops, from the outermost. */
stepc_shape stepc_loop_nest(const stepc_breaks *breaks, stepc_dim domain);

#endif
