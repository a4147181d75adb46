#include "backend/cpu/join.h"

#include "graph/ops/pieces.h"

enum {
    DEEPEST_NESTING = 7
};

typedef struct {
    stepc_term_builder *builder;
    const stepc_view *views;
    stepc_order order;
} joining;

static void add_piece(const joining *self, const stepc_view *source, const stepc_view *place)
{
    stepc_term *piece = stepc_add_term(self->builder, STEPC_TERM_PIECE, place->term->dtype,
                                       stepc_shape_elements(&place->shape));
    piece->target = place->term;
    piece->destination = stepc_operand_of(place, self->order);
    stepc_add_operand(piece, source, self->order);
}

/* Writes `value` to `place`, which has its shape. */
static void fill(const joining *self, const stepc_value *value, stepc_view place, int depth)
{
    const stepc_node *node = value->node;
    if (node->op->kind == STEPC_OP_JOIN && depth < DEEPEST_NESTING) {
        int axis = stepc_axis_of(node);
        stepc_view second = place;
        place.shape = node->in[0]->shape;
        second.shape = node->in[1]->shape;
        stepc_dim skipped = stepc_dim_product(place.shape.dims[axis], place.strides.of[axis]);
        if (stepc_dim_sum(place.offset, skipped, &second.offset)) {
            fill(self, node->in[0], place, depth + 1);
            fill(self, node->in[1], second, depth + 1);
            return;
        }
        place.shape = value->shape;
    }
    add_piece(self, &self->views[value->id], &place);
}

/* That of the larger operand, unless it is only a filling. */
static stepc_order order_of_operands(const stepc_node *node, const stepc_view *views)
{
    stepc_order order = STEPC_ROW_MAJOR;
    double largest = 0;
    for (int i = 0; i < node->operand_count; i++) {
        const stepc_view *view = &views[node->in[i]->id];
        double size = stepc_dim_estimate(stepc_shape_elements(&view->shape));
        if (size > largest && !stepc_view_repeats(view)) {
            largest = size;
            order = stepc_order_of(&view->shape, &view->strides);
        }
    }
    return order;
}

stepc_view stepc_join_views(stepc_term_builder *b, const stepc_view *views, stepc_wish wish)
{
    const stepc_value *value = b->node->out;
    joining self = {b, views, wish.exists ? wish.order : order_of_operands(b->node, views)};
    stepc_term *whole =
        stepc_add_term(b, STEPC_TERM_JOIN, value->dtype, stepc_shape_elements(&value->shape));
    stepc_view result = stepc_dense_view(whole, &value->shape, self.order);
    fill(&self, value, result, 0);
    return result;
}
