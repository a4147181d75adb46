#include "backend/cpu/view.h"

stepc_term *stepc_add_term(stepc_term_builder *b, stepc_term_kind kind, stepc_dtype dtype,
                           stepc_dim count)
{
    stepc_terms *terms = b->terms;
    stepc_term *term = STEPC_NEW(terms->region, stepc_term, 1);
    stepc_operand *operands =
        STEPC_NEW(terms->region, stepc_operand,
                  kind == STEPC_TERM_CALL ? STEPC_MAX_OPERANDS : STEPC_MAX_PLAIN_OPERANDS);
    if (!term)
        term = &b->spare;
    *term = (stepc_term){.kind = kind,
                         .operands = operands ? operands : b->spare_operands,
                         .node = b->node,
                         .dtype = dtype,
                         .domain = count,
                         .count = count,
                         .previous = terms->last};
    *(terms->last ? &terms->last->next : &terms->first) = term;
    terms->last = term;
    return term;
}

stepc_operand stepc_operand_of(const stepc_view *view, stepc_order order)
{
    return (stepc_operand){view->term, stepc_walk_of(&view->shape, &view->strides, order),
                           view->offset};
}

void stepc_add_operand(stepc_term *term, const stepc_view *view, stepc_order order)
{
    term->operands[term->operand_count++] = stepc_operand_of(view, order);
}

stepc_view stepc_dense_view(stepc_term *term, const stepc_shape *shape, stepc_order order)
{
    return (stepc_view){
        .term = term, .shape = *shape, .strides = stepc_dense_strides(shape, order)};
}

stepc_view stepc_stretch_view(stepc_view view, const stepc_shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (stepc_dim_is(view.shape.dims[axis], 1))
            view.strides.of[axis] = stepc_fixed(0);
    view.shape = *shape;
    return view;
}

static bool lies_dense(const stepc_view *view, stepc_order order)
{
    stepc_operand operand = stepc_operand_of(view, order);
    return !stepc_is_immediate(view->term) && stepc_walk_is_dense(&operand.walk);
}

bool stepc_view_repeats(const stepc_view *view)
{
    stepc_operand operand = stepc_operand_of(view, STEPC_ROW_MAJOR);
    return stepc_walk_repeats(&operand.walk);
}

static stepc_order choose_order(const stepc_view *operands, int count, stepc_wish wish)
{
    for (int i = 0; wish.exists && i < count; i++)
        if (lies_dense(&operands[i], wish.order))
            return wish.order;
    for (int i = 0; i < count; i++) {
        stepc_order own = stepc_order_of(&operands[i].shape, &operands[i].strides);
        if (lies_dense(&operands[i], own))
            return own;
    }
    for (int i = 0; !wish.exists && i < count; i++)
        if (!stepc_is_immediate(operands[i].term) && !stepc_view_repeats(&operands[i]))
            return stepc_order_of(&operands[i].shape, &operands[i].strides); /* A slice. */
    return wish.exists ? wish.order : STEPC_ROW_MAJOR;
}

stepc_view stepc_map_views(stepc_term_builder *b, const stepc_op *op, stepc_dtype dtype,
                           const stepc_view *operands, stepc_wish wish)
{
    /* Along an axis on which every operand repeats, the result repeats: compute it once. */
    const stepc_shape *shape = &operands->shape;
    stepc_shape computed = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        bool repeats = true;
        for (int i = 0; i < op->operand_count; i++)
            repeats = repeats && stepc_dim_is(operands[i].strides.of[axis], 0);
        if (repeats)
            computed.dims[axis] = stepc_fixed(1);
    }
    stepc_view narrowed[STEPC_MAX_PLAIN_OPERANDS];
    for (int i = 0; i < op->operand_count; i++) {
        narrowed[i] = operands[i];
        narrowed[i].shape = computed;
    }

    stepc_order order = choose_order(narrowed, op->operand_count, wish);
    stepc_term *term = stepc_add_term(b, STEPC_TERM_MAP, dtype, stepc_shape_elements(&computed));
    term->op = op;
    for (int i = 0; i < op->operand_count; i++)
        stepc_add_operand(term, &narrowed[i], order);

    stepc_view result = stepc_dense_view(term, &computed, order);
    result.shape = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!stepc_dim_equal(computed.dims[axis], shape->dims[axis]))
            result.strides.of[axis] = stepc_fixed(0);
    return result;
}

stepc_view stepc_copy_view(stepc_term_builder *b, const stepc_view *view, stepc_order order)
{
    stepc_term *copy =
        stepc_add_term(b, STEPC_TERM_MAP, view->term->dtype, stepc_shape_elements(&view->shape));
    stepc_add_operand(copy, view, order);
    return stepc_dense_view(copy, &view->shape, order);
}

stepc_view stepc_make_dense(stepc_term_builder *b, const stepc_view *view, stepc_order order)
{
    return lies_dense(view, order) ? *view : stepc_copy_view(b, view, order);
}

stepc_view stepc_make_own(stepc_term_builder *b, const stepc_view *view, stepc_order order)
{
    stepc_operand operand = stepc_operand_of(view, order);
    bool is_computed = stepc_is_generated(view->term) || view->term->kind == STEPC_TERM_KERNEL;
    return is_computed && stepc_is_aligned(&operand) ? *view : stepc_copy_view(b, view, order);
}
