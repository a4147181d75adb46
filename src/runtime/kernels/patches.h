/* An image batch seen as the matrix that im2col would build, without building it: a row for each
 * output pixel, and columns that run over taps x depth. A row is read in runs, which are contiguous
 * in the image. A plain matrix is an image one pixel high under a window of one tap. */
#ifndef STEPC_RUNTIME_KERNELS_PATCHES_H
#define STEPC_RUNTIME_KERNELS_PATCHES_H

#include "runtime/kernels/operand.h"

typedef struct {
    int64_t images, depth;
    stepc_window_axis height, width;
    int64_t pixel_stride, depth_stride; /* In elements. */
    /* One run covers a whole row of taps, which keeps runs long when there are few channels. */
    bool merges_taps;
    stepc_storage storage;
} stepc_patches;

/* Where an output pixel's first tap lies in the input. */
typedef struct {
    int64_t top, left, offset;
    bool is_plain; /* Every run of the pixel can be read straight from the image. */
} stepc_pixel;

/* Goes through the output pixels in order. */
typedef struct {
    int64_t image, y, x;
    int64_t top, left, offset;
    int64_t plain_left_end; /* On this line, plain pixels have `left` from 0 to before this. */
} stepc_cursor;

/* A stretch of every row: its distance from the first tap, and how many elements it has. */
typedef struct {
    int64_t down, right, offset, length;
} stepc_run;

/* Where runs are read from. */
typedef struct {
    const void *image;
    stepc_storage storage;
    int64_t origin;     /* The offset of the element at `image`, which may be a copy of a part. */
    const float *zeros; /* As long as any run. */
    float *staging;     /* Free space for runs that must be put together. It is used up. */
} stepc_patch_source;

static inline int64_t stepc_patches_pixels(const stepc_patches *patches)
{
    return patches->images * patches->height.output * patches->width.output;
}

/* Runs side by side in the window. */
static inline int64_t stepc_patches_runs_across(const stepc_patches *patches)
{
    return patches->merges_taps ? 1 : patches->width.taps;
}

static inline int64_t stepc_patches_run_length(const stepc_patches *patches)
{
    return patches->merges_taps ? patches->width.taps * patches->depth : patches->depth;
}

/* Whether reading can use up staging space, at most a run rounded up to vectors each time. */
static inline bool stepc_patches_need_staging(const stepc_patches *patches)
{
    return patches->merges_taps || patches->depth_stride != 1;
}

#define stepc_cursor_at STEPC_PER_SET(stepc_cursor_at)
#define stepc_cursor_next_line STEPC_PER_SET(stepc_cursor_next_line)
#define stepc_patches_read_edge STEPC_PER_SET(stepc_patches_read_edge)

stepc_cursor stepc_cursor_at(const stepc_patches *patches, int64_t index);
void stepc_cursor_next_line(const stepc_patches *patches, stepc_cursor *cursor);

/* Lists up to `most` pixels, but stops at the end of the line. Returns how many. */
static inline int64_t stepc_cursor_take(const stepc_patches *patches, stepc_cursor *cursor,
                                        stepc_pixel *pixels, int64_t most)
{
    int64_t count = stepc_lesser(most, patches->width.output - cursor->x);
    int64_t stride = patches->width.stride, step = stride * patches->pixel_stride;
    int64_t top = cursor->top, left = cursor->left, offset = cursor->offset;
    uint64_t plain_end = cursor->plain_left_end;
    for (int64_t i = 0; i < count; i++, left += stride, offset += step)
        pixels[i] = (stepc_pixel){top, left, offset, (uint64_t)left < plain_end};
    cursor->left = left;
    cursor->offset = offset;
    cursor->x += count;
    if (cursor->x == patches->width.output)
        stepc_cursor_next_line(patches, cursor);
    return count;
}

/* Elements `begin` to `end` of the run that starts at a tap. Merged runs are only taken whole. */
static inline stepc_run stepc_run_at(const stepc_patches *patches, int64_t tap_y, int64_t tap_x,
                                     int64_t begin, int64_t end)
{
    stepc_run run = {tap_y * patches->height.dilation, tap_x * patches->width.dilation, 0,
                     end - begin};
    run.offset = (run.down * patches->width.input + run.right) * patches->pixel_stride +
                 begin * patches->depth_stride;
    return run;
}

/* Whether moving the window brings memory under this tap that no earlier pixel has read. Merged
 * runs move through memory in order, which the hardware's prefetcher follows by itself. */
static inline bool stepc_tap_needs_prefetch(const stepc_patches *patches, int64_t tap_y,
                                            int64_t tap_x)
{
    return !stepc_patches_need_staging(patches) &&
           tap_y >= patches->height.taps - patches->height.stride &&
           tap_x >= patches->width.taps - patches->width.stride;
}

/* stepc_patches_read for a pixel that is not plain. */
const void *stepc_patches_read_edge(const stepc_patches *patches, stepc_patch_source *source,
                                    const stepc_pixel *pixel, const stepc_run *run);

/* stepc_patches_read, with a constant size. */
STEPC_INLINE bool stepc_patches_find(int64_t element_bytes, const stepc_patches *patches,
                                     stepc_patch_source *source, const stepc_pixel *pixels,
                                     int64_t count, const stepc_run *run, const void **rows)
{
    const char *image = source->image;
    int64_t offset = run->offset - source->origin, padded = 0;
#pragma GCC unroll 6
    for (int64_t i = 0; i < count; i++) {
        if (__builtin_expect(pixels[i].is_plain, 1)) {
            rows[i] = image + (pixels[i].offset + offset) * element_bytes;
        } else {
            rows[i] = stepc_patches_read_edge(patches, source, &pixels[i], run);
            padded += rows[i] == source->zeros;
        }
    }
    return padded < count;
}

/* Finds each pixel's run as contiguous elements, still in their storage: nearly always in the image
 * itself, or `zeros` if it lies in the padding. Returns false if all of them do. */
static inline bool stepc_patches_read(const stepc_patches *patches, stepc_patch_source *source,
                                      const stepc_pixel *pixels, int64_t count,
                                      const stepc_run *run, const void **rows)
{
    return source->storage == STEPC_STORED_F32
               ? stepc_patches_find(sizeof(float), patches, source, pixels, count, run, rows)
               : stepc_patches_find(sizeof(uint16_t), patches, source, pixels, count, run, rows);
}

#endif
