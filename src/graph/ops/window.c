#include "graph/ops/window.h"

#include <inttypes.h>

/* Keeps all index arithmetic far from overflow. */
enum {
    LARGEST_SETTING = 1 << 24
};

stepc_value *stepc_as_images(stepc_graph *g, const char *name, stepc_value *x)
{
    x = stepc_as_float32(g, name, x);
    if (x && (x->shape.rank != 4 || !stepc_dim_is_fixed(stepc_shape_product(&x->shape, ~1U))))
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "%s needs [B, C, H, W] with fixed C, H and W, not %s", name,
                                stepc_describe_shape(&x->shape).text);
    return x;
}

static bool accepts_setting(stepc_graph *g, const char *name, const char *what, int64_t value,
                            int64_t least)
{
    if (value < least || value > LARGEST_SETTING)
        stepc_graph_fail(g, STEPC_ERR_SHAPE,
                         "%s: the %s is %" PRId64 "; it must be from %" PRId64 " to %d", name, what,
                         value, least, LARGEST_SETTING);
    return stepc_graph_ok(g);
}

static bool accepts_window(stepc_graph *g, const char *name, const stepc_window *window, int i)
{
    return accepts_setting(g, name, "window size", window->taps[i], 1) &&
           accepts_setting(g, name, "stride", window->stride[i], 1) &&
           accepts_setting(g, name, "dilation", window->dilation[i], 1) &&
           accepts_setting(g, name, "padding", window->padding[i], 0);
}

bool stepc_slide_back(stepc_graph *g, const char *name, const stepc_window *window,
                      const int64_t *extra, stepc_shape *images)
{
    for (int i = 0; i < 2; i++) {
        int64_t *size = &images->dims[2 + i].coefficient;
        if (!accepts_window(g, name, window, i) ||
            !accepts_setting(g, name, "output padding", extra[i], 0) ||
            !accepts_setting(g, name, "input size", *size, 1))
            return false;
        *size = (*size - 1) * window->stride[i] + (window->taps[i] - 1) * window->dilation[i] + 1 +
                extra[i] - 2 * window->padding[i];
        if (!accepts_setting(g, name, "output size", *size, 1))
            return false;
    }
    return true;
}

bool stepc_slide(stepc_graph *g, const char *name, const stepc_value *x, const stepc_window *window,
                 const int64_t *extra_padding, bool ceil_mode, stepc_shape *result)
{
    *result = x->shape;
    for (int i = 0; i < 2; i++) {
        int64_t stride = window->stride[i];
        int64_t padding = window->padding[i];
        if (!accepts_window(g, name, window, i) ||
            !accepts_setting(g, name, "extra padding", extra_padding[i], 0))
            return false;
        int64_t input = x->shape.dims[2 + i].coefficient + extra_padding[i];
        int64_t span = (window->taps[i] - 1) * window->dilation[i] + 1;
        int64_t room = input + 2 * padding - span + (ceil_mode ? stride - 1 : 0);
        if (room < 0) {
            stepc_graph_fail(g, STEPC_ERR_SHAPE,
                             "%s: the input %s is too small for a window %" PRId64
                             " %s with padding %" PRId64,
                             name, stepc_describe_shape(&x->shape).text, span,
                             i == 0 ? "high" : "wide", padding);
            return false;
        }
        int64_t last = room / stride;
        if (ceil_mode && last * stride >= input + padding)
            last--; /* No window starts beyond the input. */
        result->dims[2 + i] = stepc_fixed(last + 1);
    }
    return true;
}

int64_t stepc_tap_pixel(const stepc_window *window, const stepc_array *x, const stepc_array *y,
                        int64_t pixel, int64_t tap)
{
    int64_t row = pixel / y->sizes[3] * window->stride[0] +
                  tap / window->taps[1] * window->dilation[0] - window->padding[0];
    int64_t column = pixel % y->sizes[3] * window->stride[1] +
                     tap % window->taps[1] * window->dilation[1] - window->padding[1];
    bool inside = row >= 0 && row < x->sizes[2] && column >= 0 && column < x->sizes[3];
    return inside ? row * x->sizes[3] + column : -1;
}

void stepc_describe_window(stepc_kernel_kind kind, const stepc_node *node, const stepc_shape *x,
                           const stepc_shape *y, stepc_open_problem *problem)
{
    const stepc_window *window = &node->attr.window;
    stepc_window_problem *fields = &problem->fixed.window;
    problem->fixed.kind = kind;
    stepc_open_field(problem, &fields->batch, x->dims[0]);
    fields->channels = x->dims[1].coefficient;
    fields->filters = y->dims[1].coefficient;
    fields->groups = window->groups;
    for (int i = 0; i < 2; i++)
        *(i == 0 ? &fields->height : &fields->width) =
            (stepc_window_axis){.input = x->dims[2 + i].coefficient,
                                .output = y->dims[2 + i].coefficient,
                                .taps = window->taps[i],
                                .stride = window->stride[i],
                                .dilation = window->dilation[i],
                                .padding = window->padding[i]};
}
