#include "runtime/kernels/patches.h"

#include <string.h>

/* Past the last input position at which a whole window can start. */
static int64_t inside_end(const stepc_window_axis *axis)
{
    return stepc_greater(axis->input - (axis->taps - 1) * axis->dilation, 0);
}

static void place(const stepc_patches *patches, stepc_cursor *cursor)
{
    cursor->top = cursor->y * patches->height.stride - patches->height.padding;
    cursor->left = cursor->x * patches->width.stride - patches->width.padding;
    int64_t line = cursor->image * patches->height.input + cursor->top;
    cursor->offset = (line * patches->width.input + cursor->left) * patches->pixel_stride;
    bool has_plain_pixels = cursor->top >= 0 && cursor->top < inside_end(&patches->height) &&
                            patches->depth_stride == 1;
    cursor->plain_left_end = has_plain_pixels ? inside_end(&patches->width) : 0;
}

stepc_cursor stepc_cursor_at(const stepc_patches *patches, int64_t index)
{
    int64_t line = index / patches->width.output;
    stepc_cursor cursor = {.image = line / patches->height.output,
                           .y = line % patches->height.output,
                           .x = index % patches->width.output};
    place(patches, &cursor);
    return cursor;
}

void stepc_cursor_next_line(const stepc_patches *patches, stepc_cursor *cursor)
{
    cursor->x = 0;
    if (++cursor->y == patches->height.output) {
        cursor->y = 0;
        cursor->image++;
    }
    place(patches, cursor);
}

STEPC_INLINE void gather(stepc_storage storage, char *to, const char *from, int64_t stride,
                         int64_t count)
{
    int64_t size = stepc_element_bytes(storage);
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride * size, size);
}

/* Puts together a run that is strided, or that hangs over the left or right edge. */
static const void *stage(const stepc_patches *patches, stepc_patch_source *source, int64_t offset,
                         int64_t x, int64_t length)
{
    stepc_storage storage = source->storage;
    float *staged = source->staging;
    source->staging += stepc_round_up(length, STEPC_LANES);
    if (!patches->merges_taps) {
        STEPC_SPECIALIZE(gather, storage, (char *)staged,
                         stepc_element_at(storage, source->image, offset), patches->depth_stride,
                         length);
        return staged;
    }
    int64_t begin = stepc_greater(-x, 0) * patches->depth;
    int64_t end = stepc_lesser((patches->width.input - x) * patches->depth, length);
    const void *inside = stepc_element_at(storage, source->image, offset + begin);
    stepc_copy(staged, source->zeros, stepc_round_up(length, STEPC_LANES));
    if (storage == STEPC_STORED_F32)
        stepc_copy(staged + begin, inside, end - begin);
    else
        memcpy((uint16_t *)staged + begin, inside, (end - begin) * sizeof(uint16_t));
    return staged;
}

const void *stepc_patches_read_edge(const stepc_patches *patches, stepc_patch_source *source,
                                    const stepc_pixel *pixel, const stepc_run *run)
{
    int64_t y = pixel->top + run->down, x = pixel->left + run->right;
    int64_t x_end = x + (patches->merges_taps ? patches->width.taps : 1);
    if (y < 0 || y >= patches->height.input || x_end <= 0 || x >= patches->width.input)
        return source->zeros;
    int64_t offset = pixel->offset + run->offset - source->origin;
    if (x >= 0 && x_end <= patches->width.input && patches->depth_stride == 1)
        return stepc_element_at(source->storage, source->image, offset);
    return stage(patches, source, offset, x, run->length);
}
