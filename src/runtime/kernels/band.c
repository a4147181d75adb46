#include "runtime/kernels/band.h"

#include <stddef.h>

enum {
    LEAST_SAVING = 2 /* Times fewer conversions, to make up for a band's not being prefetched. */
};

static int64_t line_floats(const stepc_patches *patches)
{
    return patches->width.input * patches->pixel_stride;
}

static int64_t most_lines(const stepc_patches *patches, int64_t pixels)
{
    const stepc_window_axis *height = &patches->height;
    int64_t steps = stepc_divide_up(pixels - 1, patches->width.output);
    int64_t last_top = (height->output - 1) * height->stride - height->padding;
    int64_t between_images =
        stepc_greater(height->input - last_top, 0) + stepc_greater(-height->padding, 0);
    int64_t lines = steps * height->stride + stepc_window_span(height) +
                    stepc_divide_up(steps, height->output) * between_images;
    return stepc_lesser(lines, patches->images * height->input);
}

int64_t stepc_band_floats(const stepc_patches *patches, int64_t pixels, int64_t depth,
                          int64_t limit)
{
    int64_t taps = patches->height.taps * patches->width.taps;
    if (patches->storage == STEPC_STORED_F32 || taps == 1 || pixels == 0 ||
        patches->pixel_stride != patches->depth)
        return 0;
    int64_t floats = most_lines(patches, pixels) * line_floats(patches);
    bool pays = floats <= limit && LEAST_SAVING * floats <= pixels * taps * depth;
    return pays ? stepc_round_up(floats, STEPC_LANES) : 0;
}

/* The line of the batch that lies `down` from the top of a pixel's window, or the nearest edge of
 * its image. */
static int64_t line_below(const stepc_patches *patches, int64_t pixel, int64_t down)
{
    stepc_cursor cursor = stepc_cursor_at(patches, pixel);
    int64_t height = patches->height.input;
    return cursor.image * height + stepc_lesser(stepc_greater(cursor.top + down, 0), height);
}

void stepc_widen_band(const stepc_patches *patches, stepc_range pixels, stepc_patch_source *source,
                      float *band)
{
    int64_t begin = line_below(patches, pixels.begin, 0) * line_floats(patches);
    int64_t end = line_below(patches, pixels.end - 1, stepc_window_span(&patches->height)) *
                  line_floats(patches);
    const void *lines = stepc_element_at(source->storage, source->image, begin);
    stepc_widen_rows(source->storage, &lines, 1, end - begin, NULL, band, 0);
    source->image = band;
    source->storage = STEPC_STORED_F32;
    source->origin = begin;
}
