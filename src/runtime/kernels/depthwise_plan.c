#include "runtime/kernels/depthwise_plan.h"

enum {
    MAX_BAND_ROWS = 16,
    MIN_SLICE_CHANNELS = 64, /* Memory is slow to give shorter pieces. */
    BLOCKS_IN_CACHE = 6,     /* Leaves room for the next block, the planes and the weights. */
    WEIGHT_GRAD_TASKS = 64,
    RUN_PIXELS_PER_TAP = 4, /* The least, so that partial sums are small beside the data. */
};

static stepc_depthwise_axis orient(stepc_kernel_kind kind, stepc_window_axis a)
{
    if (kind != STEPC_KERNEL_CONV_INPUT_GRAD)
        return (stepc_depthwise_axis){a.input, a.output,   a.taps,   a.stride,
                                      1,       a.dilation, a.padding};
    int64_t padding = (a.taps - 1) * a.dilation - a.padding;
    return (stepc_depthwise_axis){a.output, a.input, a.taps, 1, a.stride, a.dilation, padding};
}

static int64_t divide_down(int64_t value, int64_t unit)
{
    return value / unit - (value % unit < 0);
}

stepc_range stepc_depthwise_reach(const stepc_depthwise_axis *axis, stepc_range targets)
{
    int64_t first = targets.begin * axis->stride - axis->padding;
    int64_t last =
        (targets.end - 1) * axis->stride + (axis->taps - 1) * axis->dilation - axis->padding;
    return (stepc_range){-divide_down(-first, axis->spread), divide_down(last, axis->spread) + 1};
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

int64_t stepc_depthwise_phase(const stepc_depthwise_axis *axis, stepc_range targets,
                              stepc_sweep_axis *phase)
{
    int64_t origin = targets.begin * axis->stride - axis->padding, first = 0;
    while (first < axis->taps && (origin + first * axis->dilation) % axis->spread != 0)
        first++;
    int64_t common = common_divisor(axis->dilation, axis->spread), step = axis->spread / common;
    *phase = (stepc_sweep_axis){
        .outputs = stepc_divide_up(stepc_range_size(targets), axis->spread),
        .taps = stepc_divide_up(axis->taps - first, step),
        .start = (origin + first * axis->dilation) / axis->spread,
        .stride = axis->stride,
        .dilation = axis->dilation / common,
        .output_step = axis->spread,
        .weight_step = step,
    };
    return first;
}

/* The size, a multiple of `unit`, of the fewest even pieces of at most about `limit`. */
static int64_t even_piece(int64_t total, int64_t limit, int64_t unit)
{
    int64_t pieces = stepc_divide_up(total, limit);
    return pieces == 0 ? unit : stepc_round_up(stepc_divide_up(total, pieces), unit);
}

/* Tall bands copy fewer rows twice, but the narrowest block of a wide image must still fit. */
static int64_t band_rows(const stepc_depthwise_plan *p, int64_t cache_floats)
{
    const stepc_depthwise_axis *height = &p->height, *width = &p->width;
    int64_t row_pixels = width->source * height->stride / height->spread + width->target;
    int64_t row_floats = row_pixels * stepc_lesser(p->channels, MIN_SLICE_CHANNELS);
    int64_t fitting = cache_floats / 2 / stepc_greater(row_floats, 1);
    int64_t overlap = stepc_divide_up((height->taps - 1) * height->dilation + 1, height->stride);
    int64_t rows = stepc_greater(stepc_lesser(fitting, MAX_BAND_ROWS * height->spread), overlap);
    return even_piece(height->target, rows, 1);
}

/* The most that any band reads. */
static int64_t source_rows(const stepc_depthwise_plan *p)
{
    stepc_range first = stepc_depthwise_reach(&p->height, (stepc_range){0, p->band_rows});
    return stepc_lesser(stepc_range_size(first) + (p->height.spread > 1), p->height.source);
}

static void cut_blocks(stepc_depthwise_plan *p, int64_t batch, int64_t cache_floats)
{
    p->band_rows = band_rows(p, cache_floats);
    p->bands_in_image = p->width.target > 0 ? stepc_divide_up(p->height.target, p->band_rows) : 0;
    p->bands = batch * p->bands_in_image;

    int64_t pixels = source_rows(p) * p->width.source + p->band_rows * p->width.target;
    int64_t fitting = cache_floats / BLOCKS_IN_CACHE / stepc_greater(pixels, 1);
    p->slice_channels =
        even_piece(p->channels, stepc_greater(fitting, MIN_SLICE_CHANNELS), STEPC_CELL);
    p->slices = stepc_divide_up(p->channels, p->slice_channels);
}

static void size_plane(stepc_depthwise_plan *p)
{
    int64_t columns = stepc_divide_up(p->width.target, p->width.spread);
    p->tile = stepc_choose_tile(columns);
    p->tiled_columns = stepc_round_up(columns, p->tile);
    stepc_range tiled = {0, stepc_greater(p->tiled_columns, 1) * p->width.spread};
    /* An odd width spreads a column over all cache sets. */
    p->plane_columns = stepc_range_size(stepc_depthwise_reach(&p->width, tiled)) | 1;
    p->source_floats = source_rows(p) * p->plane_columns * STEPC_CELL;
}

static int64_t bands_for_partial_sum(const stepc_depthwise_plan *p)
{
    int64_t band_pixels = stepc_greater(p->band_rows * p->width.target, 1);
    int64_t for_economy = stepc_divide_up(RUN_PIXELS_PER_TAP * p->taps, band_pixels);
    int64_t runs = stepc_divide_up(WEIGHT_GRAD_TASKS, stepc_greater(p->slices, 1));
    return stepc_greater(for_economy, stepc_divide_up(p->bands, runs));
}

stepc_depthwise_plan stepc_plan_depthwise(const stepc_problem *problem, const stepc_caches *caches)
{
    const stepc_window_problem *shape = &problem->window;
    stepc_depthwise_plan p = {
        .height = orient(problem->kind, shape->height),
        .width = orient(problem->kind, shape->width),
        .channels = shape->channels,
        .taps = shape->height.taps * shape->width.taps,
        .run_bands = 1,
    };
    p.weight_floats = stepc_round_up(p.channels, STEPC_CELL) * p.taps;
    cut_blocks(&p, shape->batch, caches->level2 / (int64_t)sizeof(float));
    size_plane(&p);
    if (problem->kind == STEPC_KERNEL_CONV_WEIGHT_GRAD) {
        p.run_bands = bands_for_partial_sum(&p);
        p.target_floats = p.band_rows * (p.tiled_columns | 1) * STEPC_CELL;
    } else if (problem->discards_output) {
        p.target_floats = p.band_rows * p.width.target * p.slice_channels;
    }
    p.runs = stepc_divide_up(p.bands, p.run_bands);
    return p;
}
