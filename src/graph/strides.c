#include "graph/strides.h"

stepc_strides stepc_dense_strides(const stepc_shape *shape, stepc_order order)
{
    stepc_strides strides = {0};
    stepc_dim stride = stepc_fixed(1);
    for (int i = shape->rank - 1; i >= 0; i--) {
        strides.of[order.axes[i]] = stride;
        stride = stepc_dim_product(stride, shape->dims[order.axes[i]]);
    }
    return strides;
}

stepc_order stepc_order_of(const stepc_shape *shape, const stepc_strides *strides)
{
    stepc_order order = STEPC_ROW_MAJOR;
    for (int axis = 1; axis < shape->rank; axis++) {
        double stride = stepc_dim_estimate(strides->of[axis]);
        int at = axis;
        for (; at > 0 && stepc_dim_estimate(strides->of[order.axes[at - 1]]) < stride; at--)
            order.axes[at] = order.axes[at - 1];
        order.axes[at] = axis;
    }
    return order;
}

void stepc_walk_append(stepc_walk *walk, stepc_dim extent, stepc_dim stride)
{
    if (stepc_dim_is(extent, 1))
        return;
    int last = walk->count - 1;
    if (last >= 0 && stepc_dim_equal(walk->loops[last].stride, stepc_dim_product(extent, stride)))
        extent = stepc_dim_product(extent, walk->loops[last].extent);
    else
        last = walk->count++;
    walk->loops[last].extent = extent;
    walk->loops[last].stride = stride;
}

stepc_walk stepc_walk_of(const stepc_shape *shape, const stepc_strides *strides, stepc_order order)
{
    stepc_walk walk = {0};
    for (int i = 0; i < shape->rank; i++)
        stepc_walk_append(&walk, shape->dims[order.axes[i]], strides->of[order.axes[i]]);
    return walk;
}

bool stepc_walk_equal(const stepc_walk *a, const stepc_walk *b)
{
    if (a->count != b->count)
        return false;
    for (int i = 0; i < a->count; i++)
        if (!stepc_dim_equal(a->loops[i].extent, b->loops[i].extent) ||
            !stepc_dim_equal(a->loops[i].stride, b->loops[i].stride))
            return false;
    return true;
}

bool stepc_walk_is_dense(const stepc_walk *walk)
{
    return walk->count == 0 || (walk->count == 1 && stepc_dim_is(walk->loops[0].stride, 1));
}

bool stepc_walk_repeats(const stepc_walk *walk)
{
    for (int i = 0; i < walk->count; i++)
        if (stepc_dim_is(walk->loops[i].stride, 0))
            return true;
    return false;
}

bool stepc_walk_split(const stepc_walk *walk, const stepc_shape *shape, stepc_strides *strides)
{
    int loop = walk->count;
    stepc_dim left = stepc_fixed(1);
    stepc_dim stride = stepc_fixed(1);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        stepc_dim size = shape->dims[axis];
        if (stepc_dim_is(left, 1) && loop > 0) {
            loop--;
            left = walk->loops[loop].extent;
            stride = walk->loops[loop].stride;
        }
        if (!stepc_dim_divides(size, left))
            return false;
        strides->of[axis] = stride;
        left = stepc_dim_quotient(left, size);
        stride = stepc_dim_product(stride, size);
    }
    return true;
}
