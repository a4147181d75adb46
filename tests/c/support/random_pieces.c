/* The moves that cut, join and index. */

#include <inttypes.h>

#include "stepc/ops.h"
#include "support/random_builder.h"

/* Along an axis that depends on the batch, `count` is in batches. */
static stepc_dim times(stepc_dim size, int64_t count)
{
    size.coefficient = count;
    return size;
}

static stepc_value *cut(builder *b, stepc_value *x, int axis, int64_t start, int64_t length)
{
    stepc_dim size = stepc_shape_of(x).dims[axis];
    return stepc_slice(b->g, x, axis, times(size, start), times(size, length), 1);
}

stepc_value *draw_slice(builder *b, stepc_value *x, int axis, int64_t length)
{
    stepc_dim size = stepc_shape_of(x).dims[axis];
    int64_t step = stepc_dim_is_fixed(size) && one_in(b, 3) ? 2 + below(b, 2) : 1;
    if ((length - 1) * step >= size.coefficient)
        step = 1;
    int64_t start = below(b, size.coefficient - (length - 1) * step);
    NOTE(b, " (axis %d from %" PRId64 " step %" PRId64 ")", axis, start, step);
    return stepc_slice(b->g, x, axis, times(size, start), times(size, length), step);
}

/* One slice, or a product of several that may overlap. */
stepc_value *move_slice(builder *b, stepc_value *x, stepc_shape shape)
{
    int axis = below(b, shape.rank);
    int64_t length = 1 + below(b, shape.dims[axis].coefficient);
    stepc_value *result = draw_slice(b, x, axis, length);
    while (one_in(b, 2))
        result = stepc_mul(b->g, result, stepc_cos(b->g, draw_slice(b, x, axis, length)));
    return result;
}

static stepc_value *rolled(builder *b, stepc_value *x, int axis)
{
    int64_t size = stepc_shape_of(x).dims[axis].coefficient, shift = below(b, size);
    NOTE(b, " (axis %d by %" PRId64 ")", axis, shift);
    if (shift == 0)
        return x;
    stepc_value *pieces[] = {cut(b, x, axis, shift, size - shift), cut(b, x, axis, 0, shift)};
    return stepc_concat(b->g, pieces, 2, axis);
}

stepc_value *move_roll(builder *b, stepc_value *x, stepc_shape shape)
{
    do
        x = rolled(b, x, below(b, shape.rank));
    while (one_in(b, 2));
    return x;
}

/* Something that joins with x along `axis`, and may share a loop with it. */
static stepc_value *draw_neighbour(builder *b, stepc_value *x, stepc_shape shape, int axis)
{
    stepc_graph *g = b->g;
    stepc_dim size = shape.dims[axis];
    switch (below(b, 5)) {
    case 0:
        return stepc_sin(g, x);
    case 1:
        return draw_slice(b, x, axis, 1 + below(b, size.coefficient));
    case 2:
        return stepc_dim_is_fixed(size) ? stepc_mean(g, x, STEPC_AXES(axis), true) : x;
    case 3:
        shape.dims[axis] = times(size, 1 + below(b, 2));
        break;
    default:
        break;
    }
    return stepc_broadcast(g, draw_partner(b, shape), shape);
}

stepc_value *move_concat(builder *b, stepc_value *x, stepc_shape shape)
{
    int axis = below(b, shape.rank + 1);
    NOTE(b, " axis %d", axis);
    if (axis == shape.rank) { /* Interleaves. */
        shape.dims[shape.rank++] = fixed(1);
        x = stepc_reshape(b->g, x, shape);
    }
    stepc_value *pieces[3];
    int count = 2 + one_in(b, 3), own = below(b, count);
    for (int i = 0; i < count; i++)
        pieces[i] = i == own ? x : draw_neighbour(b, x, shape, axis);
    return stepc_concat(b->g, pieces, (size_t)count, axis);
}

stepc_value *move_pad(builder *b, stepc_value *x, stepc_shape shape)
{
    do {
        int axis = below(b, shape.rank), before = below(b, 3), after = below(b, 3);
        NOTE(b, " (axis %d by %d and %d)", axis, before, after);
        if (stepc_dim_is_fixed(shape.dims[axis]))
            x = stepc_pad(b->g, x, axis, before, after, 0.5);
    } while (one_in(b, 2));
    return x;
}

/* Booleans and integers go through slices and joins too. */
stepc_value *move_rolled_mask(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_graph *g = b->g;
    stepc_value *mask = stepc_less(g, new_input(b, shape), stepc_constant(g, 0.5));
    if (one_in(b, 2))
        mask = stepc_cast(g, mask, STEPC_I64);
    return stepc_mul(g, x, move_roll(b, mask, shape));
}

/* Indices below `limit`, stretched over some axes. Float64 makes the devices agree on them. */
static stepc_value *draw_indices(builder *b, stepc_shape shape, int axis, stepc_dim limit)
{
    stepc_graph *g = b->g;
    for (int i = 0; i < shape.rank; i++)
        if (i != axis && !one_in(b, 3))
            shape.dims[i] = fixed(1);
    stepc_value *share = stepc_cast(g, stepc_abs(g, new_input(b, shape)), STEPC_F64);
    share = stepc_mul(g, share, stepc_constant(g, 0.999));
    return stepc_cast(g, stepc_floor(g, stepc_mul(g, share, stepc_size(g, limit))), STEPC_I64);
}

stepc_value *move_gather(builder *b, stepc_value *x, stepc_shape shape)
{
    int axis = below(b, shape.rank);
    NOTE(b, " axis %d", axis);
    stepc_dim size = shape.dims[axis];
    if (one_in(b, 2))
        shape.dims[axis] = one_in(b, 4) ? STEPC_SHAPE(STEPC_BATCH).dims[0] : fixed(1 + below(b, 4));
    return stepc_gather(b->g, x, axis, draw_indices(b, shape, axis, size));
}

stepc_value *move_scatter_add(builder *b, stepc_value *x, stepc_shape shape)
{
    int axis = below(b, shape.rank);
    NOTE(b, " axis %d", axis);
    stepc_dim length = times(shape.dims[axis], shape.dims[axis].coefficient + below(b, 2));
    return stepc_scatter_add(b->g, x, axis, draw_indices(b, shape, axis, length), length);
}

/* A buffer whose new value is a shifted old one, which an assignment in place would spoil. */
stepc_value *move_queue(builder *b, stepc_value *x, stepc_shape shape)
{
    stepc_graph *g = b->g;
    stepc_dim size = shape.dims[shape.rank - 1];
    if (!stepc_dim_is_fixed(size))
        return NULL;
    stepc_shape rows = {2, {fixed(3), size}};
    stepc_value *queue = new_variable(b, STEPC_ROLE_BUFFER, rows, 1);
    stepc_axes leading = stepc_all_axes(x);
    leading.count--;
    stepc_value *newest =
        stepc_reshape(g, stepc_mean(g, x, leading, false), (stepc_shape){2, {fixed(1), size}});
    stepc_value *row = draw_slice(b, queue, 0, 1);
    stepc_assign(g, queue,
                 one_in(b, 2)
                     ? stepc_concat(g, (stepc_value *[]){newest, cut(b, queue, 0, 0, 2)}, 2, 0)
                     : stepc_sub(g, queue, stepc_add(g, newest, row)));
    return stepc_add(g, x, stepc_reshape(g, row, (stepc_shape){1, {size}}));
}
