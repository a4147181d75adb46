#include "runtime/tiles.h"

#include <math.h>

enum {
    TILE_ELEMENTS = 16384,
    /* Partial sums should stay in the first cache level, be few, and be short enough for float32.
     */
    PARTIAL_COLUMNS = 1024,
    LEAST_PARTIAL_ROWS = 48,
    MOST_PARTIAL_ROWS = 1024,
    MERGED_COLUMNS = 64,
    WORTH_THREADS = 16384,
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t pieces(int64_t whole, int64_t piece)
{
    return (whole + piece - 1) / piece;
}

void stepc_choose_tiles(stepc_tiling *tiling, bool needs_whole_rows, bool has_partials)
{
    int64_t widest = has_partials ? PARTIAL_COLUMNS : TILE_ELEMENTS;
    tiling->tile_columns = needs_whole_rows ? tiling->columns : least(tiling->columns, widest);
    int64_t rows = pieces(TILE_ELEMENTS, tiling->tile_columns);
    if (has_partials)
        rows = rows < LEAST_PARTIAL_ROWS ? LEAST_PARTIAL_ROWS : least(rows, MOST_PARTIAL_ROWS);
    tiling->tile_rows = pieces(tiling->rows, pieces(tiling->rows, rows));
    tiling->parts_per_segment = pieces(tiling->rows, tiling->tile_rows);
}

typedef struct {
    const stepc_tiling *tiling;
    const stepc_epilogue *code;
} tile_job;

static void run_tile(void *context, int64_t task, int thread)
{
    (void)thread;
    const tile_job *job = context;
    const stepc_tiling *tiling = job->tiling;
    int64_t tiles_across = pieces(tiling->columns, tiling->tile_columns);
    stepc_tile tile = {.part = task / tiles_across,
                       .column_begin = task % tiles_across * tiling->tile_columns};
    int64_t segment_begin = tile.part / tiling->parts_per_segment * tiling->rows;
    tile.row_begin = segment_begin + tile.part % tiling->parts_per_segment * tiling->tile_rows;
    tile.row_end = least(tile.row_begin + tiling->tile_rows, segment_begin + tiling->rows);
    tile.column_end = least(tile.column_begin + tiling->tile_columns, tiling->columns);
    job->code->function(&tile, job->code->buffers, job->code->sizes);
}

void stepc_run_tiles(stepc_pool *pool, const stepc_tiling *tiling, const stepc_epilogue *code)
{
    int64_t parts = tiling->segments * tiling->parts_per_segment;
    stepc_pool_run(pool, parts * pieces(tiling->columns, tiling->tile_columns), run_tile,
                   &(tile_job){tiling, code});
}

typedef struct {
    const stepc_tiling *tiling;
    stepc_reduction reduction;
    const float *partials;
    float *result;
} merge_job;

static void merge_sums(const stepc_tiling *tiling, const float *part, int64_t width, float *result)
{
    double sums[MERGED_COLUMNS] = {0};
    for (int64_t p = 0; p < tiling->parts_per_segment; p++, part += tiling->columns)
        for (int64_t c = 0; c < width; c++)
            sums[c] += part[c];
    for (int64_t c = 0; c < width; c++)
        result[c] = (float)sums[c];
}

static void merge_maxima(const stepc_tiling *tiling, const float *part, int64_t width,
                         float *result)
{
    for (int64_t p = 0; p < tiling->parts_per_segment; p++, part += tiling->columns)
        for (int64_t c = 0; c < width; c++)
            if (p == 0 || part[c] > result[c] || isnan(part[c]))
                result[c] = part[c];
}

/* Moves every part's sums to the first part's shift. */
static void merge_moments(const stepc_tiling *tiling, const float *part, int64_t width,
                          float *means)
{
    int64_t columns = tiling->columns;
    const float *origin = part + STEPC_MOMENTS_SHIFT * columns;
    double sums[MERGED_COLUMNS] = {0};
    double squares[MERGED_COLUMNS] = {0};
    for (int64_t p = 0; p < tiling->parts_per_segment; p++, part += STEPC_MOMENTS_ROWS * columns) {
        double count = part[STEPC_MOMENTS_COUNT * columns];
        for (int64_t c = 0; c < width; c++) {
            double move = (double)part[STEPC_MOMENTS_SHIFT * columns + c] - origin[c];
            double sum = part[STEPC_MOMENTS_SUM * columns + c];
            sums[c] += sum + count * move;
            squares[c] +=
                part[STEPC_MOMENTS_SQUARES * columns + c] + move * (2 * sum + count * move);
        }
    }
    float *variances = means + tiling->segments * columns;
    for (int64_t c = 0; c < width; c++) {
        double offset = sums[c] / (double)tiling->rows;
        double variance = squares[c] / (double)tiling->rows - offset * offset;
        means[c] = (float)(origin[c] + offset);
        variances[c] = variance < 0 ? 0 : (float)variance;
    }
}

static void merge_block(void *context, int64_t task, int thread)
{
    (void)thread;
    const merge_job *job = context;
    const stepc_tiling *tiling = job->tiling;
    int64_t blocks_across = pieces(tiling->columns, MERGED_COLUMNS);
    int64_t segment = task / blocks_across;
    int64_t column = task % blocks_across * MERGED_COLUMNS;
    int64_t width = least(MERGED_COLUMNS, tiling->columns - column);
    int64_t before = segment * tiling->parts_per_segment * tiling->columns;
    float *result = job->result + segment * tiling->columns + column;
    if (job->reduction == STEPC_REDUCE_SUM)
        merge_sums(tiling, job->partials + before + column, width, result);
    else if (job->reduction == STEPC_REDUCE_MAX)
        merge_maxima(tiling, job->partials + before + column, width, result);
    else
        merge_moments(tiling, job->partials + before * STEPC_MOMENTS_ROWS + column, width, result);
}

void stepc_merge_partials(stepc_pool *pool, const stepc_tiling *tiling, stepc_reduction reduction,
                          const float *partials, float *result)
{
    int64_t elements = tiling->segments * tiling->parts_per_segment * tiling->columns;
    stepc_pool_run(elements > WORTH_THREADS ? pool : NULL,
                   tiling->segments * pieces(tiling->columns, MERGED_COLUMNS), merge_block,
                   &(merge_job){tiling, reduction, partials, result});
}
