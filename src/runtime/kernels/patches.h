/* An image batch seen as the matrix that im2col would build, without building it: a row for each
 * output pixel, and columns that run over taps x depth. A row is read in runs, which are contiguous
 * in the image. A plain matrix is an image one pixel high under a window of one tap. */
#ifndef STEPC_RUNTIME_KERNELS_PATCHES_H
#define STEPC_RUNTIME_KERNELS_PATCHES_H

#include "runtime/kernels/kernels.h"
#include "runtime/kernels/vector.h"

typedef struct {
    int64_t images, depth;
    stepc_window_axis height, width;
    int64_t pixel_stride, depth_stride; /* In elements. */
    /* One run covers a whole row of taps, which keeps runs long when there are few channels. */
    bool merges_taps;
} stepc_patches;

/* An output pixel, and the input position of its first tap. */
typedef struct {
    int64_t image, y, x;
    int64_t top, left, offset;
} stepc_pixel;

/* A stretch of every row: its distance from the first tap, and how many floats it has. */
typedef struct {
    int64_t down, right, offset, length;
} stepc_run;

/* Where runs are read from. */
typedef struct {
    const float *image;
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

static inline void stepc_pixel_place(const stepc_patches *patches, stepc_pixel *pixel)
{
    pixel->top = pixel->y * patches->height.stride - patches->height.padding;
    pixel->left = pixel->x * patches->width.stride - patches->width.padding;
    int64_t row = pixel->image * patches->height.input + pixel->top;
    pixel->offset = (row * patches->width.input + pixel->left) * patches->pixel_stride;
}

static inline stepc_pixel stepc_pixel_at(const stepc_patches *patches, int64_t index)
{
    int64_t row = index / patches->width.output;
    stepc_pixel pixel = {.image = row / patches->height.output,
                         .y = row % patches->height.output,
                         .x = index % patches->width.output};
    stepc_pixel_place(patches, &pixel);
    return pixel;
}

static inline void stepc_pixel_advance(const stepc_patches *patches, stepc_pixel *pixel)
{
    if (++pixel->x < patches->width.output) {
        pixel->left += patches->width.stride;
        pixel->offset += patches->width.stride * patches->pixel_stride;
        return;
    }
    pixel->x = 0;
    if (++pixel->y == patches->height.output) {
        pixel->y = 0;
        pixel->image++;
    }
    stepc_pixel_place(patches, pixel);
}

/* Floats `begin` to `end` of the run that starts at a tap. Merged runs are only taken whole. */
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

#define stepc_patches_stage STEPC_PER_SET(stepc_patches_stage)

/* The slow path of stepc_patches_read. */
const float *stepc_patches_stage(const stepc_patches *patches, stepc_patch_source *source,
                                 int64_t offset, int64_t x, int64_t length);

/* A pixel's run as contiguous floats: nearly always in the image itself, or `zeros` if it lies in
 * the padding. */
static inline const float *stepc_patches_read(const stepc_patches *patches,
                                              stepc_patch_source *source, const stepc_pixel *pixel,
                                              const stepc_run *run)
{
    int64_t y = pixel->top + run->down, x = pixel->left + run->right;
    int64_t span = patches->merges_taps ? patches->width.taps : 1;
    if (y < 0 || y >= patches->height.input)
        return source->zeros;
    if (x >= 0 && x + span <= patches->width.input && patches->depth_stride == 1)
        return source->image + (pixel->offset + run->offset);
    if (x + span <= 0 || x >= patches->width.input)
        return source->zeros;
    return stepc_patches_stage(patches, source, pixel->offset + run->offset, x, run->length);
}

#endif
