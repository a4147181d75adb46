/* Cutting images into Winograd tiles, and the transforms to and from the points.
 *
 * Along an axis, the first of the six points serves only a tile's first output, and the last point
 * only its last. A tile that hangs over an edge therefore does without that point, and tiles start
 * one pixel early where that makes both edges save one: 14 pixels are 3 + 4 + 4 + 3, at 22 points.
 * Points that are first, inner or last along each axis make nine classes, each with its own tiles.
 */
#ifndef STEPC_RUNTIME_KERNELS_WINOGRAD_TILES_H
#define STEPC_RUNTIME_KERNELS_WINOGRAD_TILES_H

#include "runtime/kernels/patches.h"
#include "runtime/kernels/range.h"

#define stepc_list_tiles STEPC_PER_SET(stepc_list_tiles)
#define stepc_transform_inputs STEPC_PER_SET(stepc_transform_inputs)
#define stepc_transform_outputs STEPC_PER_SET(stepc_transform_outputs)
#define stepc_transform_filters STEPC_PER_SET(stepc_transform_filters)
#define stepc_restore_outputs STEPC_PER_SET(stepc_restore_outputs)
#define stepc_restore_filters STEPC_PER_SET(stepc_restore_filters)

enum {
    STEPC_FILTER_SIDE = 3,
    STEPC_FILTER_TAPS = STEPC_FILTER_SIDE * STEPC_FILTER_SIDE,
    STEPC_TILE_SIDE = 4,
    STEPC_AXIS_POINTS = STEPC_TILE_SIDE + STEPC_FILTER_SIDE - 1,
    STEPC_POINTS = STEPC_AXIS_POINTS * STEPC_AXIS_POINTS,
    STEPC_POINT_CLASSES = 9,
    STEPC_LISTED_TILES = 96,
};

/* How many pixels before the image the first tile starts. */
static inline int64_t stepc_tiles_lead(const stepc_window_axis *axis)
{
    return axis->output % STEPC_TILE_SIDE == 1 || axis->output % STEPC_TILE_SIDE == 2;
}

static inline int64_t stepc_tiles_along(const stepc_window_axis *axis)
{
    return stepc_divide_up(axis->output, STEPC_TILE_SIDE);
}

STEPC_INLINE int stepc_point_class(int point)
{
    int y = point / STEPC_AXIS_POINTS, x = point % STEPC_AXIS_POINTS, last = STEPC_AXIS_POINTS - 1;
    return ((y > 0) + (y == last)) * 3 + (x > 0) + (x == last);
}

typedef struct {
    int64_t image, y, x;              /* Of its first output. */
    int8_t rows[STEPC_POINT_CLASSES]; /* Its number among the tiles of each class, or -1. */
} stepc_listed_tile;

typedef struct {
    stepc_listed_tile tiles[STEPC_LISTED_TILES];
    int64_t count, rows[STEPC_POINT_CLASSES];
} stepc_tile_list;

/* A matrix for each point, in panels as a stepc_panels is. A row for each tile of the point's
 * class, or for each channel of a filter. Tiles that skip a point use a spare row at the end of
 * its `pitch` floats. */
typedef struct {
    float *data;
    int64_t pitch, panel_columns;
} stepc_point_matrices;

/* Some channels of a batch of images. */
typedef struct {
    const void *data;
    stepc_storage storage;
    int64_t channels, pixel_stride;
    const void *zeros; /* As long as STEPC_AXIS_POINTS pixels. */
} stepc_tile_source;

/* Tiles are numbered in reading order. `range` has at most STEPC_LISTED_TILES. */
void stepc_list_tiles(stepc_tile_list *list, const stepc_patches *shape, stepc_range range);

/* Transforms pad the columns to whole vectors with zeros. */
void stepc_transform_inputs(const stepc_tile_list *list, const stepc_patches *shape,
                            const stepc_tile_source *from, const stepc_point_matrices *to);
void stepc_transform_outputs(const stepc_tile_list *list, const stepc_patches *shape,
                             const stepc_tile_source *from, const stepc_point_matrices *to);

/* `from` is [taps, rows, width] in whole vectors, and each point of `to` gets [rows, width]. */
void stepc_transform_filters(const float *from, int64_t floats_per_tap, float *to, int64_t pitch);

/* `from` has one panel. Output pixel `first_pixel` is at `to`. */
void stepc_restore_outputs(const stepc_tile_list *list, const stepc_patches *shape,
                           const stepc_point_matrices *from, int64_t channels, float *to,
                           int64_t first_pixel, int64_t pixel_stride);

/* Gives [taps, rows, to_pitch] from some rows of `from`, which has one panel. */
void stepc_restore_filters(const stepc_point_matrices *from, stepc_range rows, float *to,
                           int64_t to_pitch);

#endif
