/* A tile of outputs and a run of taps stay in registers, so that each pixel that is loaded serves
 * every tap that meets it. Runs of one tap serve any stride and dilation. */
#include "runtime/kernels/depthwise_sweep.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    MAX_TILE = 8,
    MAX_TAPS = 7,
    CHAINS = 8, /* Independent sums that keep two multiply-add units busy. */
};

typedef struct {
    int tile, taps, stride;
} form;

/* Stops the compiler from loading the value again for each of its uses. */
STEPC_INLINE stepc_vector in_register(stepc_vector value)
{
#if (STEPC_LANES == 16 && defined(__AVX512F__)) || (STEPC_LANES == 8 && defined(__AVX2__))
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* Stops the compiler from hoisting a separate offset for each load, and then spilling them. */
STEPC_INLINE const float *as_base(const float *pointer)
{
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* The pixels that a tile and a run meet, numbered in steps of pixel_step. */
STEPC_INLINE int pixels_met(form f)
{
    return f.stride ? (f.tile - 1) * f.stride + f.taps : f.tile;
}

STEPC_INLINE int64_t pixel_step(form f, const stepc_sweep_axis *width)
{
    return (f.stride ? 1 : width->stride) * STEPC_CELL;
}

/* The output of the tile whose tap `tap` reads `pixel`, or -1. */
STEPC_INLINE int output_of(form f, int pixel, int tap)
{
    int stride = f.stride ? f.stride : 1, distance = pixel - tap;
    return distance >= 0 && distance % stride == 0 && distance / stride < f.tile ? distance / stride
                                                                                 : -1;
}

STEPC_INLINE void convolve_run(form f, const stepc_sweep_axis *width, const float *pixels,
                               const float *weights, stepc_vector sums[MAX_TILE])
{
    stepc_vector run[MAX_TAPS];
    pixels = as_base(pixels);
    STEPC_UNROLL
    for (int tap = 0; tap < f.taps; tap++)
        run[tap] = in_register(stepc_load(weights + (int64_t)tap * STEPC_CELL));
    STEPC_UNROLL
    for (int pixel = 0; pixel < pixels_met(f); pixel++) {
        stepc_vector value = stepc_load(pixels + pixel * pixel_step(f, width));
        if (f.taps > 1)
            value = in_register(value);
        STEPC_UNROLL
        for (int tap = 0; tap < f.taps; tap++)
            if (output_of(f, pixel, tap) >= 0)
                sums[output_of(f, pixel, tap)] += value * run[tap];
    }
}

static __attribute__((noinline)) void store_part(float *to, int64_t step, const stepc_vector *sums,
                                                 int64_t count, int lanes)
{
    for (int64_t i = 0; i < count; i++)
        stepc_store_first(to + i * step, sums[i], lanes);
}

STEPC_INLINE void store_tile(form f, float *to, int64_t step, const stepc_vector sums[MAX_TILE],
                             int64_t count, int lanes)
{
    if (count >= f.tile && lanes >= STEPC_LANES) {
        STEPC_UNROLL
        for (int i = 0; i < f.tile; i++, to += step)
            stepc_store(to, sums[i]);
        return;
    }
    stepc_vector spilled[MAX_TILE];
    STEPC_UNROLL
    for (int i = 0; i < f.tile; i++)
        spilled[i] = sums[i];
    store_part(to, step, spilled, stepc_lesser(count, f.tile),
               (int)stepc_lesser(lanes, STEPC_LANES));
}

/* NULL if that row of taps lies outside the plane. */
STEPC_INLINE const float *first_pixel(const stepc_sweep *s, int64_t row, int64_t column,
                                      int64_t tap_row)
{
    int64_t y = s->height.start + row * s->height.stride + tap_row * s->height.dilation;
    int64_t x = s->width.start + column * s->width.stride;
    return (uint64_t)y < (uint64_t)s->plane_rows
               ? s->plane + (y * s->plane_columns + x) * STEPC_CELL
               : NULL;
}

STEPC_INLINE void convolve_tile(form f, const stepc_sweep *s, int64_t row, int64_t column, int lane)
{
    const stepc_sweep_axis *height = &s->height, *width = &s->width;
    stepc_vector sums[MAX_TILE];
    STEPC_UNROLL
    for (int i = 0; i < f.tile; i++)
        sums[i] = (stepc_vector){0};
    for (int64_t tap_row = 0; tap_row < height->taps; tap_row++) {
        const float *pixels = first_pixel(s, row, column, tap_row);
        if (!pixels)
            continue;
        const float *weights = s->weights + tap_row * height->weight_step + lane;
        for (int64_t tap = 0; tap < (f.taps > 1 ? f.taps : width->taps); tap += f.taps)
            convolve_run(f, width, pixels + tap * width->dilation * STEPC_CELL + lane,
                         weights + tap * width->weight_step, sums);
    }
    stepc_read_ahead_step(s->ahead);
    store_tile(f, s->outputs + row * height->output_step + column * width->output_step + lane,
               width->output_step, sums, width->outputs - column, s->channels - lane);
}

/* Goes down one strip of tiles after another, so that the rows in use fit the first cache. */
STEPC_INLINE void convolve(form f, const stepc_sweep *sweep)
{
    /* A copy, which the compiler knows that no store can change. */
    const stepc_sweep s = *sweep;
    for (int64_t column = 0; column < s.width.outputs; column += f.tile)
        for (int64_t row = 0; row < s.height.outputs; row++)
            for (int lane = 0; lane < s.channels; lane += STEPC_LANES)
                convolve_tile(f, &s, row, column, lane);
}

/* Copies of the run's sums, as many as there is need for and room beside its operands. */
STEPC_INLINE int copies(form f)
{
    int wanted = (CHAINS + f.taps - 1) / f.taps, room = (STEPC_REGISTERS - 2) / f.taps - 1;
    return wanted < room ? wanted : room;
}

STEPC_INLINE void correlate_tile(form f, const stepc_sweep_axis *width, const float *pixels,
                                 const float *outputs, stepc_vector sums[CHAINS][MAX_TAPS])
{
    stepc_vector tile[MAX_TILE];
    pixels = as_base(pixels);
    outputs = as_base(outputs);
    STEPC_UNROLL
    for (int pixel = 0; pixel < pixels_met(f); pixel++) {
        int newest = output_of(f, pixel, 0);
        if (newest >= 0)
            tile[newest] = in_register(stepc_load(outputs + (int64_t)newest * STEPC_CELL));
        stepc_vector value = in_register(stepc_load(pixels + pixel * pixel_step(f, width)));
        STEPC_UNROLL
        for (int tap = 0; tap < f.taps; tap++) {
            int output = output_of(f, pixel, tap);
            if (output >= 0)
                sums[output % copies(f)][tap] += value * tile[output];
        }
    }
}

STEPC_INLINE void correlate_strip(form f, const stepc_sweep *s, int64_t column, int64_t tap_row,
                                  int64_t first_tap, int lane)
{
    stepc_vector sums[CHAINS][MAX_TAPS];
    STEPC_UNROLL
    for (int i = 0; i < copies(f) * f.taps; i++)
        sums[i / f.taps][i % f.taps] = (stepc_vector){0};
    for (int64_t row = 0; row < s->height.outputs; row++) {
        const float *pixels = first_pixel(s, row, column, tap_row);
        if (!pixels)
            continue;
        if (first_tap == 0)
            stepc_read_ahead_step(s->ahead);
        correlate_tile(f, &s->width, pixels + first_tap * s->width.dilation * STEPC_CELL + lane,
                       s->outputs + row * s->height.output_step + column * STEPC_CELL + lane, sums);
    }
    float *weights = s->weights + tap_row * s->height.weight_step + first_tap * STEPC_CELL + lane;
    STEPC_UNROLL
    for (int tap = 0; tap < f.taps; tap++, weights += STEPC_CELL) {
        STEPC_UNROLL
        for (int copy = 1; copy < copies(f); copy++)
            sums[0][tap] += sums[copy][tap];
        stepc_store(weights, stepc_load(weights) + sums[0][tap]);
    }
}

STEPC_INLINE void correlate(form f, const stepc_sweep *sweep)
{
    const stepc_sweep s = *sweep;
    for (int64_t column = 0; column < s.width.outputs; column += f.tile)
        for (int64_t tap_row = 0; tap_row < s.height.taps; tap_row++)
            for (int64_t tap = 0; tap < (f.taps > 1 ? f.taps : s.width.taps); tap += f.taps)
                for (int lane = 0; lane < s.channels; lane += STEPC_LANES)
                    correlate_strip(f, &s, column, tap_row, tap, lane);
}

/* clang-format off */
#define FORMS_OF_TILE(X, tile) \
    X(tile, 7, 1) X(tile, 5, 1) X(tile, 3, 1) X(tile, 5, 2) X(tile, 3, 2) X(tile, 1, 1) X(tile, 1, 0)
#define FORMS(X) FORMS_OF_TILE(X, 8) FORMS_OF_TILE(X, 7)
/* clang-format on */

#define DEFINE_SWEEPER(tile, taps, stride)                                     \
    static void convolve_##tile##_##taps##_##stride(const stepc_sweep *sweep)  \
    {                                                                          \
        convolve((form){tile, taps, stride}, sweep);                           \
    }                                                                          \
    static void correlate_##tile##_##taps##_##stride(const stepc_sweep *sweep) \
    {                                                                          \
        correlate((form){tile, taps, stride}, sweep);                          \
    }
FORMS(DEFINE_SWEEPER)

#define LIST_SWEEPER(tile, taps, stride) \
    {tile, taps, stride, convolve_##tile##_##taps##_##stride, correlate_##tile##_##taps##_##stride},
static const stepc_sweeper sweepers[] = {FORMS(LIST_SWEEPER)};

static bool serves(const stepc_sweeper *sweeper, const stepc_sweep_axis *width)
{
    bool adjacent = width->dilation == 1 && width->weight_step == STEPC_CELL;
    return (sweeper->stride == 0 || sweeper->stride == width->stride) &&
           (sweeper->taps == 1 || (sweeper->taps == width->taps && adjacent));
}

/* Loading weights and storing sums makes a tile cost about one output more than it holds. */
static int64_t cost(int64_t outputs, int tile)
{
    return stepc_divide_up(outputs, tile) * (tile + 1);
}

int stepc_choose_tile(int64_t outputs)
{
    int best = sweepers[0].tile;
    for (size_t i = 1; i < sizeof sweepers / sizeof *sweepers; i++)
        if (cost(outputs, sweepers[i].tile) < cost(outputs, best))
            best = sweepers[i].tile;
    return best;
}

/* The last form of each tile serves every axis. */
const stepc_sweeper *stepc_choose_sweeper(int tile, const stepc_sweep_axis *width)
{
    const stepc_sweeper *sweeper = sweepers;
    while (sweeper->tile != tile || !serves(sweeper, width))
        sweeper++;
    return sweeper;
}
