#include "transform/parts.h"

#include <stdlib.h>

#include "base/list.h"
#include "graph/ops/pieces.h"

/* Starts and lengths on one axis are multiples of one power of the batch, so their coefficients
 * tell all. */
struct stepc_part {
    const stepc_node *slice;
    stepc_value *gradient;
    int axis;
    int64_t begin, end;
    stepc_part *next;
};

bool stepc_defer_part(stepc_graph *g, stepc_part **parts, const stepc_node *node,
                      stepc_value *gradient)
{
    bool has_no_gaps = node->op == &stepc_op_slice && node->attr.integer == 1;
    stepc_part *part = has_no_gaps ? STEPC_NEW(&g->region, stepc_part, 1) : NULL;
    if (!part)
        return false;
    int axis = stepc_axis_of(node);
    int64_t begin = node->attr.start.coefficient;
    while (*parts && ((*parts)->axis < axis || ((*parts)->axis == axis && (*parts)->begin < begin)))
        parts = &(*parts)->next;
    *part = (stepc_part){
        node, gradient, axis, begin, begin + node->out->shape.dims[axis].coefficient, *parts};
    *parts = part;
    return true;
}

static stepc_value *zeros(stepc_graph *g, stepc_value *whole, int axis, int64_t count)
{
    stepc_dim length = whole->shape.dims[axis];
    length.coefficient = count;
    return stepc_filler(g, whole, axis, length, 0);
}

stepc_value *stepc_join_parts(stepc_graph *g, stepc_part **parts)
{
    stepc_value *whole = (*parts)->slice->in[0];
    int axis = (*parts)->axis;
    STEPC_LIST(stepc_value *) pieces = {0};
    int64_t covered = 0;
    while (*parts && (*parts)->axis == axis) {
        stepc_part *part = *parts;
        if (part->begin < covered) {
            parts = &part->next;
            continue;
        }
        if (part->begin > covered)
            STEPC_APPEND(&pieces, zeros(g, whole, axis, part->begin - covered));
        STEPC_APPEND(&pieces, part->gradient);
        covered = part->end;
        *parts = part->next;
    }
    int64_t rest = whole->shape.dims[axis].coefficient - covered;
    if (rest > 0)
        STEPC_APPEND(&pieces, zeros(g, whole, axis, rest));
    stepc_value *joined =
        pieces.failed ? stepc_out_of_memory(g) : stepc_concat(g, pieces.at, pieces.count, axis);
    free(pieces.at);
    return joined;
}
