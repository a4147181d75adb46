/* What random_graph.c and the moves share while a graph grows. */
#ifndef STEPC_TESTS_SUPPORT_RANDOM_BUILDER_H
#define STEPC_TESTS_SUPPORT_RANDOM_BUILDER_H

#include "support/random_graph.h"

typedef struct {
    random_graph *random;
    stepc_graph *g;
    uint32_t draws;
    int variable_count, value_count;
    stepc_value *values[RANDOM_GRAPH_CAPACITY];
    bool has_consumer[RANDOM_GRAPH_CAPACITY];
} builder;

#define NOTE(b, ...) stepc_text_add(&(b)->random->listing, __VA_ARGS__)
#define PICK(b, array) (array)[below(b, STEPC_COUNT(array))]

/* Draws. No call may have two arguments that draw, since C leaves their order open. */
int below(builder *b, int64_t limit);
bool one_in(builder *b, int odds);
int64_t draw_size(builder *b); /* Small, or near the width of a vector. */

bool is_fixed(stepc_shape shape);

static inline stepc_dim fixed(int64_t size)
{
    return (stepc_dim){.coefficient = size};
}

/* Uniform between -1 and 1, or -scale and scale. A leaf is a parameter if its shape allows. */
stepc_value *new_input(builder *b, stepc_shape shape);
stepc_value *new_variable(builder *b, stepc_role role, stepc_shape shape, double scale);
stepc_value *new_leaf(builder *b, stepc_shape shape, double scale);

/* A value that broadcasts to `shape`: often an earlier one, which makes the graph share work. */
stepc_value *draw_partner(builder *b, stepc_shape shape);

/* `length` elements, or batches, from anywhere along `axis`. */
stepc_value *draw_slice(builder *b, stepc_value *x, int axis, int64_t length);

/* A move gets x and its shape, and returns NULL if it does not apply to them. */
typedef stepc_value *random_move(builder *b, stepc_value *x, stepc_shape shape);
random_move move_slice, move_roll, move_concat, move_pad, move_rolled_mask, move_gather,
    move_scatter_add, move_queue;

/* Offers a value to later moves. */
void add_value(builder *b, stepc_value *value);

/* Adds one value, or none if the move that it draws does not fit. */
void try_move(builder *b, bool smooth);

#endif
