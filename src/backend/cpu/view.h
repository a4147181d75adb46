/* Builds terms from strided views of other terms. This is the vocabulary of lowering. */
#ifndef STEPC_BACKEND_CPU_VIEW_H
#define STEPC_BACKEND_CPU_VIEW_H

#include "backend/cpu/layout.h"
#include "backend/cpu/term.h"

/* A tensor as some elements of a term. */
typedef struct {
    stepc_term *term;
    stepc_shape shape;
    stepc_strides strides;
    stepc_dim offset;
} stepc_view;

typedef struct {
    stepc_terms *terms;
    const stepc_node *node; /* Being lowered. */
    stepc_term spare;       /* Stands in without memory, which terms->region remembers. */
    stepc_operand spare_operands[STEPC_MAX_OPERANDS];
} stepc_term_builder;

/* Never NULL. The result has `count` elements, one for each position. */
stepc_term *stepc_add_term(stepc_term_builder *b, stepc_term_kind kind, stepc_dtype dtype,
                           stepc_dim count);

/* Has an axis that is stretched. */
bool stepc_view_repeats(const stepc_view *view);

/* An operand that walks over `view` in `order`. */
stepc_operand stepc_operand_of(const stepc_view *view, stepc_order order);
void stepc_add_operand(stepc_term *term, const stepc_view *view, stepc_order order);

stepc_view stepc_dense_view(stepc_term *term, const stepc_shape *shape, stepc_order order);

/* Repeats the axes of size 1 to give `shape`. */
stepc_view stepc_stretch_view(stepc_view view, const stepc_shape *shape);

/* Applies an elementwise operation to views of one shape. The result follows their order in
 * memory, or `wish` where they leave a choice. */
stepc_view stepc_map_views(stepc_term_builder *b, const stepc_op *op, stepc_dtype dtype,
                           const stepc_view *operands, stepc_wish wish);

stepc_view stepc_copy_view(stepc_term_builder *b, const stepc_view *view, stepc_order order);

/* The view itself if it lies dense in memory in `order`, and otherwise a copy that does. */
stepc_view stepc_make_dense(stepc_term_builder *b, const stepc_view *view, stepc_order order);

/* The same, but also a copy unless the view is a whole term that the step computes. */
stepc_view stepc_make_own(stepc_term_builder *b, const stepc_view *view, stepc_order order);

/* A sum or maximum over `axes`, or the two moments. */
void stepc_reduce_view(stepc_term_builder *b, stepc_reduction reduction, const stepc_view *view,
                       stepc_axis_set axes, stepc_view *results);

#endif
