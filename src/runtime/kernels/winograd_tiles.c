/* The points are 0, +-A, +-B and infinity. With A * B = 1 the transforms are shortest, and these
 * values give the smallest errors.
 *
 * The transforms of images are built once for each storage. Their sums have one product each, so
 * that a compiler has no choice in fusing them, and every build rounds alike. */
#include "runtime/kernels/winograd_tiles.h"

#define POINT_B 1.5
#define POINT_A (1 / POINT_B)

static const float A = POINT_A, AA = POINT_A * POINT_A;
static const float B = POINT_B, BB = POINT_B * POINT_B;
static const float AA_BB = POINT_A * POINT_A + POINT_B * POINT_B;

/* The reciprocal of the product of a point's distances to the others. */
#define WEIGHT(p, q) (1 / (2 * (p) * (p) * ((p) * (p) - (q) * (q))))
#define WEIGHTED_POWERS(p, q)                                                                      \
    {                                                                                              \
        WEIGHT(p, q), WEIGHT(p, q) * (p), WEIGHT(p, q) * (p) * (p), WEIGHT(p, q) * (p) * (p) * (p) \
    }

enum {
    SIDE = STEPC_TILE_SIDE,
    TAPS = STEPC_FILTER_SIDE,
    POINTS = STEPC_AXIS_POINTS,
};

typedef struct {
    stepc_vector at[POINTS];
} line;

/* Six inputs, or the values of a polynomial with four or three coefficients. */
STEPC_INLINE line to_points(int count, line from)
{
    const stepc_vector *d = from.at;
    if (count == POINTS) {
        stepc_vector even_a = d[4] - BB * d[2], odd_a = d[3] - BB * d[1];
        stepc_vector even_b = d[4] - AA * d[2], odd_b = d[3] - AA * d[1];
        return (line){{d[0] + d[4] - AA_BB * d[2], even_a + A * odd_a, even_a - A * odd_a,
                       even_b + B * odd_b, even_b - B * odd_b, d[1] + d[5] - AA_BB * d[3]}};
    }
    stepc_vector even_a = d[0] + AA * d[2], odd_a = count == SIDE ? d[1] + AA * d[3] : d[1];
    stepc_vector even_b = d[0] + BB * d[2], odd_b = count == SIDE ? d[1] + BB * d[3] : d[1];
    return (line){{d[0], even_a + A * odd_a, even_a - A * odd_a, even_b + B * odd_b,
                   even_b - B * odd_b, d[count - 1]}};
}

/* Four outputs or three taps. */
STEPC_INLINE line from_points(int count, line from)
{
    static const float a[] = WEIGHTED_POWERS(POINT_A, POINT_B);
    static const float b[] = WEIGHTED_POWERS(POINT_B, POINT_A);
    const stepc_vector *m = from.at;
    stepc_vector even_a = m[1] + m[2], odd_a = m[1] - m[2];
    stepc_vector even_b = m[3] + m[4], odd_b = m[3] - m[4];
    stepc_vector third = count == TAPS ? m[5] + b[2] * even_b : b[2] * even_b;
    return (line){{m[0] + b[0] * even_b + a[0] * even_a, a[1] * odd_a + b[1] * odd_b,
                   third + a[2] * even_a, m[5] + b[3] * odd_b + a[3] * odd_a}};
}

STEPC_INLINE line across(const line *columns, int count, int row)
{
    line result = {0};
    STEPC_UNROLL
    for (int x = 0; x < POINTS; x++)
        if (x < count)
            result.at[x] = columns[x].at[row];
    return result;
}

/* Finishes a transform whose `count` columns are done. Point p goes to to[its class][p * pitch]. */
STEPC_INLINE void store_points(const line *columns, int count, float *const *to, int64_t offset,
                               int64_t pitch)
{
    STEPC_UNROLL
    for (int y = 0; y < POINTS; y++) {
        line row = to_points(count, across(columns, count, y));
        STEPC_UNROLL
        for (int x = 0; x < POINTS; x++, offset += pitch) {
            float *point = to[stepc_point_class(y * POINTS + x)] + offset;
            stepc_store(point, row.at[x]);
            __builtin_prefetch(point + STEPC_LINE_FLOATS, 1); /* Too many streams for the CPU. */
        }
    }
}

/* Restores each row of points. store_square restores the columns. */
STEPC_INLINE void load_points(line *rows, int count, float *const *from, int64_t offset,
                              int64_t pitch)
{
    STEPC_UNROLL
    for (int y = 0; y < POINTS; y++) {
        line row;
        STEPC_UNROLL
        for (int x = 0; x < POINTS; x++, offset += pitch)
            row.at[x] = stepc_load(from[stepc_point_class(y * POINTS + x)] + offset);
        rows[y] = from_points(count, row);
    }
}

void stepc_list_tiles(stepc_tile_list *list, const stepc_patches *shape, stepc_range range)
{
    int64_t wide = stepc_tiles_along(&shape->width), high = stepc_tiles_along(&shape->height);
    int64_t top = -stepc_tiles_lead(&shape->height), left = -stepc_tiles_lead(&shape->width);
    stepc_listed_tile tile = {.image = range.begin / wide / high,
                              .y = top + range.begin / wide % high * SIDE,
                              .x = left + range.begin % wide * SIDE};
    list->count = stepc_range_size(range);
    for (int c = 0; c < STEPC_POINT_CLASSES; c++)
        list->rows[c] = 0;
    for (int64_t i = 0; i < list->count; i++) {
        const bool down[] = {tile.y >= 0, true, tile.y + SIDE <= shape->height.output};
        const bool along[] = {tile.x >= 0, true, tile.x + SIDE <= shape->width.output};
        list->tiles[i] = tile;
        STEPC_UNROLL
        for (int c = 0; c < STEPC_POINT_CLASSES; c++)
            list->tiles[i].rows[c] = (int8_t)(down[c / 3] && along[c % 3] ? list->rows[c]++ : -1);
        if ((tile.x += SIDE) < shape->width.output)
            continue;
        tile.x = left;
        if ((tile.y += SIDE) < shape->height.output)
            continue;
        tile.y = top;
        tile.image++;
    }
}

/* Where a tile's row starts at point 0, by class, in the panel of `width` columns from `column`. */
STEPC_INLINE void find_rows(float **rows, const stepc_tile_list *list,
                            const stepc_listed_tile *tile, const stepc_point_matrices *matrices,
                            int64_t column, int64_t width)
{
    STEPC_UNROLL
    for (int c = 0; c < STEPC_POINT_CLASSES; c++)
        rows[c] =
            matrices->data + (tile->rows[c] < 0 ? matrices->pitch - width
                                                : column * list->rows[c] + tile->rows[c] * width);
}

/* Pixel (y, x) of a tile starts at element offsets[x] of columns[x][y]. Pointers to zeros stand for
 * the padding: with branches, GCC moves the arithmetic into them and spills it. */
typedef struct {
    const void *const *columns[POINTS];
    int64_t offsets[POINTS];
    const void *lines[POINTS], *zeros[POINTS];
} square;

STEPC_INLINE void transform_square(stepc_storage storage, int side, const square *from,
                                   int64_t channel, float *const *to, int64_t offset, int64_t pitch)
{
    line columns[POINTS];
    STEPC_UNROLL
    for (int x = 0; x < POINTS; x++) {
        line pixels = {0};
        STEPC_UNROLL
        for (int y = 0; y < POINTS; y++)
            if (x < side && y < side)
                pixels.at[y] = stepc_read(storage, from->columns[x][y], from->offsets[x] + channel);
        columns[x] = to_points(side, pixels);
    }
    store_points(columns, side, to, offset, pitch);
}

/* A last, partial vector of channels is widened into a square of its own. */
static void transform_ragged(stepc_storage storage, int side, const square *from, int64_t channel,
                             int lanes, float *const *to, int64_t offset, int64_t pitch)
{
    line pixels[POINTS];
    square copy;
    for (int64_t i = 0; i < POINTS; i++) {
        copy.columns[i] = copy.lines;
        copy.offsets[i] = i * STEPC_LANES;
        copy.lines[i] = pixels[i].at;
    }
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++)
            pixels[y].at[x] =
                stepc_read_first(storage, from->columns[x][y], from->offsets[x] + channel, lanes);
    if (side == POINTS)
        transform_square(STEPC_STORED_F32, POINTS, &copy, 0, to, offset, pitch);
    else
        transform_square(STEPC_STORED_F32, SIDE, &copy, 0, to, offset, pitch);
}

STEPC_INLINE void find_square(stepc_storage storage, int side, square *s,
                              const stepc_listed_tile *tile, const stepc_patches *shape,
                              const stepc_tile_source *from)
{
    bool is_input = side == POINTS;
    int64_t height = is_input ? shape->height.input : shape->height.output;
    int64_t width = is_input ? shape->width.input : shape->width.output;
    int64_t y = tile->y - (is_input ? shape->height.padding : 0);
    int64_t left = tile->x - (is_input ? shape->width.padding : 0);
    int64_t first = stepc_greater(left, 0), stride = from->pixel_stride;
    int64_t offset = ((tile->image * height + y) * width + first) * stride;
    for (int64_t i = 0, x = left; i < side; i++, x++, y++, offset += width * stride) {
        s->lines[i] =
            y >= 0 && y < height ? stepc_element_at(storage, from->data, offset) : from->zeros;
        s->columns[i] = x >= 0 && x < width ? s->lines : s->zeros;
        s->offsets[i] = stepc_greater(x - first, 0) * stride;
    }
}

STEPC_INLINE void transform_tiles(stepc_storage storage, int side, const stepc_tile_list *list,
                                  const stepc_patches *shape, const stepc_tile_source *from,
                                  const stepc_point_matrices *to)
{
    int64_t channels = from->channels, padded = stepc_round_up(channels, STEPC_LANES);
    int64_t pitch = to->pitch;
    square s;
    for (int y = 0; y < POINTS; y++)
        s.zeros[y] = from->zeros;
    for (const stepc_listed_tile *tile = list->tiles; tile < list->tiles + list->count; tile++) {
        find_square(storage, side, &s, tile, shape, from);
        for (int64_t first = 0; first < channels; first += to->panel_columns) {
            int64_t end = stepc_lesser(first + to->panel_columns, channels), c = first;
            float *rows[STEPC_POINT_CLASSES];
            find_rows(rows, list, tile, to, first, stepc_lesser(padded - first, to->panel_columns));
            for (; c + STEPC_LANES <= end; c += STEPC_LANES)
                transform_square(storage, side, &s, c, rows, c - first, pitch);
            if (c < end)
                transform_ragged(storage, side, &s, c, (int)(end - c), rows, c - first, pitch);
        }
    }
}

void stepc_transform_inputs(const stepc_tile_list *list, const stepc_patches *shape,
                            const stepc_tile_source *from, const stepc_point_matrices *to)
{
    STEPC_SPECIALIZE(transform_tiles, from->storage, POINTS, list, shape, from, to);
}

void stepc_transform_outputs(const stepc_tile_list *list, const stepc_patches *shape,
                             const stepc_tile_source *from, const stepc_point_matrices *to)
{
    STEPC_SPECIALIZE(transform_tiles, from->storage, SIDE, list, shape, from, to);
}

void stepc_transform_filters(const float *from, int64_t floats_per_tap, float *to, int64_t pitch)
{
    float *const rows[STEPC_POINT_CLASSES] = {to, to, to, to, to, to, to, to, to};
    for (int64_t i = 0; i < floats_per_tap; i += STEPC_LANES) {
        line columns[TAPS];
        STEPC_UNROLL
        for (int x = 0; x < TAPS; x++) {
            line taps = {0};
            STEPC_UNROLL
            for (int y = 0; y < TAPS; y++)
                taps.at[y] = stepc_load(from + (y * TAPS + x) * floats_per_tap + i);
            columns[x] = to_points(TAPS, taps);
        }
        store_points(columns, TAPS, rows, i, pitch);
    }
}

/* Pixel (y, x) of the square goes to to[offset + y * steps[0] + x * steps[1]], if bit
 * y * SIDE + x of `wanted` is set. */
STEPC_INLINE void store_square(const line *rows, int side, float *to, int64_t offset,
                               const int64_t steps[2], unsigned wanted)
{
    STEPC_UNROLL
    for (int x = 0; x < SIDE; x++) {
        line column = from_points(side, across(rows, POINTS, x));
        STEPC_UNROLL
        for (int y = 0; y < SIDE; y++)
            if (x < side && y < side && wanted >> (y * SIDE + x) & 1)
                stepc_store(to + (offset + y * steps[0] + x * steps[1]), column.at[y]);
    }
}

static unsigned pixels_inside(const stepc_listed_tile *tile, const stepc_patches *shape)
{
    stepc_range y = stepc_range_clip((stepc_range){-tile->y, shape->height.output - tile->y}, SIDE);
    stepc_range x = stepc_range_clip((stepc_range){-tile->x, shape->width.output - tile->x}, SIDE);
    return ((1U << x.end) - (1U << x.begin)) * 0x1111 &
           ((1U << y.end * SIDE) - (1U << y.begin * SIDE));
}

void stepc_restore_outputs(const stepc_tile_list *list, const stepc_patches *shape,
                           const stepc_point_matrices *from, int64_t channels, float *to,
                           int64_t first_pixel, int64_t pixel_stride)
{
    const int64_t steps[] = {shape->width.output * pixel_stride, pixel_stride}, pitch = from->pitch;
    for (const stepc_listed_tile *tile = list->tiles; tile < list->tiles + list->count; tile++) {
        float *points[STEPC_POINT_CLASSES];
        find_rows(points, list, tile, from, 0, from->panel_columns);
        unsigned wanted = pixels_inside(tile, shape);
        int64_t offset = (tile->image * shape->height.output + tile->y) * steps[0] +
                         (tile->x - first_pixel) * pixel_stride;
        for (int64_t c = 0; c < channels; c += STEPC_LANES) {
            line rows[POINTS];
            load_points(rows, SIDE, points, c, pitch);
            if (c + STEPC_LANES <= channels) {
                store_square(rows, SIDE, to, offset + c, steps, wanted);
                continue;
            }
            float ragged[SIDE * SIDE * STEPC_LANES];
            store_square(rows, SIDE, ragged, 0,
                         (const int64_t[]){(int64_t)SIDE * STEPC_LANES, STEPC_LANES}, ~0U);
            for (int64_t i = 0; i < (int64_t)SIDE * SIDE; i++)
                if (wanted >> i & 1)
                    stepc_copy(to + (offset + c + i / SIDE * steps[0] + i % SIDE * steps[1]),
                               ragged + i * STEPC_LANES, channels - c);
        }
    }
}

void stepc_restore_filters(const stepc_point_matrices *from, stepc_range rows, float *to,
                           int64_t to_pitch)
{
    int64_t tap = stepc_range_size(rows) * to_pitch, width = from->panel_columns;
    const int64_t steps[] = {TAPS * tap, tap}, pitch = from->pitch;
    for (int64_t r = rows.begin; r < rows.end; r++, to += to_pitch) {
        float *row = from->data + r * width;
        float *const points[STEPC_POINT_CLASSES] = {row, row, row, row, row, row, row, row, row};
        for (int64_t c = 0; c < width; c += STEPC_LANES) {
            line restored[POINTS];
            load_points(restored, TAPS, points, c, pitch);
            store_square(restored, TAPS, to, c, steps, ~0U);
        }
    }
}
