/* What convolution and pooling share: a window that slides over [B, C, H, W]. */
#ifndef STEPC_GRAPH_OPS_WINDOW_H
#define STEPC_GRAPH_OPS_WINDOW_H

#include "graph/ops/rules.h"

/* Checks that x is a batch of float32 images. NULL after a failure. */
stepc_value *stepc_as_images(stepc_graph *g, const char *name, stepc_value *x);

/* Checks the window against x, and gives the shape of the result with x's channels. */
bool stepc_slide(stepc_graph *g, const char *name, const stepc_value *x, const stepc_window *window,
                 const int64_t *extra_padding, bool ceil_mode, stepc_shape *result);

/* Grows the height and width of `images` to those that the window would slide over to give them,
 * and by `extra`. */
bool stepc_slide_back(stepc_graph *g, const char *name, const stepc_window *window,
                      const int64_t *extra, stepc_shape *images);

/* The pixel of an `x` plane that a tap of a pixel of a `y` plane reads, or -1 in the padding.
 * Pixels and taps count in reading order. */
int64_t stepc_tap_pixel(const stepc_window *window, const stepc_array *x, const stepc_array *y,
                        int64_t pixel, int64_t tap);

static inline int64_t stepc_plane_size(const stepc_array *images)
{
    return images->sizes[2] * images->sizes[3];
}

/* The problem of sliding the node's window over x to give y. */
void stepc_describe_window(stepc_kernel_kind kind, const stepc_node *node, const stepc_shape *x,
                           const stepc_shape *y, stepc_open_problem *problem);

#endif
