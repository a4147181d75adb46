/* Lowers a reduction over any axes to a chain of row and column reductions, each over one run of
 * axes that are neighbours in memory. */
#include "backend/cpu/view.h"

enum {
    LONG_ROW = 16384,
    FEW_ROWS = 16,
    NARROWEST_FOLD = 16,
    WIDEST_FOLD = 1024
};

/* A dense tensor as [outer, length, inner], where `axes` make up the length. */
typedef struct {
    stepc_axis_set axes;
    stepc_dim outer, length, inner;
} run;

/* The longest run, which leaves the least for the others. It has no axes if none is left. */
static run longest_run(const stepc_shape *shape, stepc_order order, stepc_axis_set axes)
{
    run best = {.length = stepc_fixed(1)};
    run current = {.length = stepc_fixed(1), .inner = stepc_fixed(1)};
    for (int i = shape->rank - 1; i >= 0; i--) {
        int axis = order.axes[i];
        stepc_dim size = shape->dims[axis];
        if (stepc_dim_is(size, 1))
            continue;
        stepc_dim longer = stepc_dim_product(current.length, size);
        if (!stepc_has_axis(axes, axis)) {
            current =
                (run){.length = stepc_fixed(1), .inner = stepc_dim_product(current.inner, longer)};
            continue;
        }
        current.axes |= 1U << axis;
        current.length = longer;
        if (stepc_dim_estimate(longer) > stepc_dim_estimate(best.length))
            best = current;
    }
    if (best.axes)
        best.outer = stepc_dim_quotient(stepc_shape_elements(shape),
                                        stepc_dim_product(best.length, best.inner));
    return best;
}

static stepc_term *add_reduction(stepc_term_builder *b, stepc_reduction reduction,
                                 const stepc_view *dense, stepc_order order, run over)
{
    bool is_row = stepc_dim_is(over.inner, 1);
    stepc_term *term =
        stepc_add_term(b, is_row ? STEPC_TERM_ROW_REDUCTION : STEPC_TERM_COLUMN_REDUCTION,
                       STEPC_F32, stepc_dim_product(over.outer, over.inner));
    term->domain = stepc_shape_elements(&dense->shape);
    term->reduction = reduction;
    term->length = over.length;
    term->columns = is_row ? over.length : over.inner;
    stepc_add_operand(term, dense, order);
    return term;
}

static stepc_shape without(stepc_shape shape, stepc_axis_set axes)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (stepc_has_axis(axes, axis))
            shape.dims[axis] = stepc_fixed(1);
    return shape;
}

/* A few long rows would make few tasks, and long sums in float32. Folding each into a matrix of the
 * returned width and reducing its columns first avoids both. 0 if that is no use. */
static int64_t fold_width(run over)
{
    if (!stepc_dim_is(over.inner, 1) || stepc_dim_estimate(over.length) < LONG_ROW ||
        stepc_dim_estimate(over.outer) > FEW_ROWS * (stepc_dim_is_fixed(over.outer) ? 1 : 64))
        return 0;
    for (int64_t step = NARROWEST_FOLD; step >= 1; step /= NARROWEST_FOLD)
        for (int64_t width = WIDEST_FOLD; width >= NARROWEST_FOLD; width -= step)
            if (over.length.coefficient % width == 0)
                return width;
    return 0;
}

static stepc_view reduce_run(stepc_term_builder *b, stepc_reduction reduction, stepc_view dense,
                             stepc_order order, run over)
{
    stepc_shape result = without(dense.shape, over.axes);
    stepc_order walked = order;
    stepc_dim width = stepc_fixed(fold_width(over));
    if (width.coefficient) {
        run fold = {
            .outer = over.outer, .length = stepc_dim_quotient(over.length, width), .inner = width};
        stepc_term *folded = add_reduction(b, reduction, &dense, order, fold);
        walked = STEPC_ROW_MAJOR;
        dense = stepc_dense_view(folded, &(stepc_shape){1, {folded->count}}, walked);
        over.length = width;
    }
    return stepc_dense_view(add_reduction(b, reduction, &dense, walked, over), &result, order);
}

static stepc_view reduce(stepc_term_builder *b, stepc_reduction reduction, stepc_view dense,
                         stepc_order order, stepc_axis_set axes)
{
    for (;;) {
        run over = longest_run(&dense.shape, order, axes);
        if (!over.axes)
            return dense;
        dense = reduce_run(b, reduction, dense, order, over);
    }
}

static stepc_view combine(stepc_term_builder *b, const stepc_op *op, stepc_view left,
                          stepc_view right, stepc_order order)
{
    stepc_view operands[] = {left, stepc_stretch_view(right, &left.shape)};
    return stepc_map_views(b, op, STEPC_F32, operands, (stepc_wish){true, order});
}

static stepc_view mean(stepc_term_builder *b, stepc_view dense, stepc_order order,
                       stepc_axis_set axes)
{
    stepc_view total = reduce(b, STEPC_REDUCE_SUM, dense, order, axes);
    stepc_view count = {.term = stepc_add_term(b, STEPC_TERM_SIZE, STEPC_F32, stepc_fixed(1)),
                        .shape = total.shape};
    count.term->length = stepc_shape_product(&dense.shape, axes);
    return combine(b, &stepc_op_div, total, count, order);
}

static void moments(stepc_term_builder *b, stepc_view dense, stepc_order order, stepc_axis_set axes,
                    stepc_view *results)
{
    run over = longest_run(&dense.shape, order, axes);
    if (over.axes && !stepc_dim_is(over.inner, 1) &&
        stepc_dim_equal(over.length, stepc_shape_product(&dense.shape, axes))) {
        /* One pass gives both, one after the other in one term. */
        stepc_term *both = add_reduction(b, STEPC_REDUCE_MOMENTS, &dense, order, over);
        stepc_shape shape = without(dense.shape, axes);
        results[0] = results[1] = stepc_dense_view(both, &shape, order);
        results[1].offset = both->count;
        both->count = stepc_dim_product(both->count, stepc_fixed(2));
        return;
    }
    /* The second pass also recovers the digits that the first one's large sums lost. */
    stepc_view rough = mean(b, dense, order, axes);
    stepc_view deviation = combine(b, &stepc_op_sub, dense, rough, order);
    results[0] = combine(b, &stepc_op_add, rough, mean(b, deviation, order, axes), order);
    results[1] = mean(b, combine(b, &stepc_op_mul, deviation, deviation, order), order, axes);
}

void stepc_reduce_view(stepc_term_builder *b, stepc_reduction reduction, const stepc_view *view,
                       stepc_axis_set axes, stepc_view *results)
{
    stepc_order order = stepc_order_of(&view->shape, &view->strides);
    stepc_view dense = stepc_make_dense(b, view, order);
    if (reduction == STEPC_REDUCE_MOMENTS)
        moments(b, dense, order, axes, results);
    else
        results[0] = reduce(b, reduction, dense, order, axes);
}
