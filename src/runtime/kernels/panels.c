/* Rows are visited in the order in which the caller's memory holds them. If columns are not
 * contiguous, rows that follow each other in memory are transposed together, whatever axes they
 * belong to. So every order of a filter bank's axes moves at the speed of a transposition. */
#include "runtime/kernels/panels.h"

#include "runtime/kernels/transpose.h"

enum {
    AXES = 3,
    BATCH_ROWS = 512,
};

typedef struct {
    int64_t extent, stride, row_step, index;
} row_axis;

typedef struct {
    row_axis axes[AXES]; /* By rising stride. */
    int64_t offset, row, remaining;
} row_walk;

/* Some rows: where they start in the caller's memory, and their numbers in ours. */
typedef struct {
    int64_t offsets[BATCH_ROWS], rows[BATCH_ROWS];
    int count;
} row_batch;

/* Our side has `rows_per_tap` rows under each tap, and the block starts at `first_row` of them. */
static row_walk start_walk(const stepc_matrix *matrix, const stepc_block *block,
                           int64_t rows_per_tap, int64_t first_row)
{
    int64_t depth = block->depth_end - block->depth_begin;
    int64_t tap_step = matrix->flipped ? -rows_per_tap : rows_per_tap;
    row_walk walk = {
        .axes = {{depth, matrix->depth_stride, 1, 0},
                 {matrix->taps[1], matrix->tap_strides[1], tap_step, 0},
                 {matrix->taps[0], matrix->tap_strides[0], tap_step * matrix->taps[1], 0}},
        .offset =
            block->depth_begin * matrix->depth_stride + block->column_begin * matrix->column_stride,
        .row = first_row + (matrix->flipped ? (stepc_matrix_taps(matrix) - 1) * rows_per_tap : 0),
        .remaining = stepc_matrix_taps(matrix) * depth,
    };
    for (int i = 1; i < AXES; i++) {
        for (int j = i; j > 0; j--) {
            row_axis inner = walk.axes[j - 1], outer = walk.axes[j];
            if (outer.extent > 1 && (inner.extent == 1 || outer.stride < inner.stride)) {
                walk.axes[j - 1] = outer;
                walk.axes[j] = inner;
            }
        }
    }
    return walk;
}

static bool next_batch(row_walk *shared_walk, row_batch *batch)
{
    row_walk walk = *shared_walk;
    int count = (int)stepc_lesser(walk.remaining, BATCH_ROWS);
    for (int i = 0; i < count; i++) {
        batch->offsets[i] = walk.offset;
        batch->rows[i] = walk.row;
        STEPC_UNROLL
        for (int a = 0; a < AXES; a++) {
            row_axis *axis = &walk.axes[a];
            walk.offset += axis->stride;
            walk.row += axis->row_step;
            if (++axis->index < axis->extent)
                break;
            walk.offset -= axis->extent * axis->stride;
            walk.row -= axis->extent * axis->row_step;
            axis->index = 0;
        }
    }
    walk.remaining -= count;
    *shared_walk = walk;
    batch->count = count;
    return count > 0;
}

/* How many rows from `first` on are adjacent in the caller's memory, up to a vector. */
static int adjacent_rows(const row_batch *batch, int first)
{
    int limit = (int)stepc_lesser(batch->count - first, STEPC_LANES);
    int count = 1;
    while (count < limit && batch->offsets[first + count] == batch->offsets[first] + count)
        count++;
    return count;
}

static int64_t panel_width(const stepc_panels *panels, int64_t first_column)
{
    return stepc_lesser(stepc_round_up(panels->columns - first_column, STEPC_LANES),
                        STEPC_PANEL_COLUMNS);
}

STEPC_INLINE void pack_by_copying(stepc_storage storage, const row_batch *batch, const void *from,
                                  const stepc_panels *to)
{
    const stepc_panels panels = *to;
    int64_t whole = panels.columns / STEPC_PANEL_COLUMNS * STEPC_PANEL_COLUMNS;
    int64_t last_width = panel_width(&panels, whole);
    for (int i = 0; i < batch->count; i++) {
        const void *row = stepc_element_at(storage, from, batch->offsets[i]);
        for (int64_t column = 0; column < whole; column += STEPC_PANEL_COLUMNS) {
            float *packed =
                panels.data + column * panels.rows + batch->rows[i] * STEPC_PANEL_COLUMNS;
            STEPC_UNROLL
            for (int j = 0; j < STEPC_PANEL_COLUMNS; j += STEPC_LANES)
                stepc_store(packed + j, stepc_read(storage, row, column + j));
        }
        for (int64_t j = 0; j < last_width; j += STEPC_LANES) {
            int count = (int)stepc_lesser(panels.columns - whole - j, STEPC_LANES);
            stepc_store(panels.data + whole * panels.rows + batch->rows[i] * last_width + j,
                        stepc_read_first(storage, row, whole + j, count));
        }
    }
}

/* Packs one vector of columns. Lanes past the last column repeat it. */
static void pack_by_transposing(const stepc_matrix *matrix, const row_batch *batch,
                                const void *from, const stepc_panels *to, int64_t column)
{
    const void *columns[STEPC_LANES];
    for (int j = 0; j < STEPC_LANES; j++)
        columns[j] =
            stepc_element_at(matrix->storage, from,
                             stepc_lesser(column + j, to->columns - 1) * matrix->column_stride);
    int64_t inside = column % STEPC_PANEL_COLUMNS;
    float *panel = to->data + (column - inside) * to->rows;
    int64_t width = panel_width(to, column - inside);

    for (int first = 0, count; first < batch->count; first += count) {
        count = adjacent_rows(batch, first);
        float *rows[STEPC_LANES];
        for (int i = 0; i < count; i++)
            rows[i] = panel + batch->rows[first + i] * width;
        stepc_transpose(matrix->storage, columns, batch->offsets[first], count, rows, inside,
                        STEPC_LANES);
    }
}

void stepc_pack(const stepc_matrix *matrix, const void *from, const stepc_block *block,
                const stepc_panels *to)
{
    row_walk walk = start_walk(matrix, block, matrix->depth, block->depth_begin);
    row_batch batch;
    while (next_batch(&walk, &batch)) {
        if (matrix->column_stride == 1 || to->columns == 1) {
            STEPC_SPECIALIZE(pack_by_copying, matrix->storage, &batch, from, to);
            continue;
        }
        for (int64_t column = 0; column < to->columns; column += STEPC_LANES)
            pack_by_transposing(matrix, &batch, from, to, column);
    }
}

/* Unpacks `width` columns, at most a vector. */
static void unpack_by_transposing(const row_batch *batch, float *to, int64_t column_stride,
                                  int width, const float *from, int64_t pitch)
{
    float *columns[STEPC_LANES];
    for (int j = 0; j < width; j++)
        columns[j] = to + j * column_stride;

    for (int first = 0, count; first < batch->count; first += count) {
        count = adjacent_rows(batch, first);
        const void *rows[STEPC_LANES];
        for (int i = 0; i < STEPC_LANES; i++)
            rows[i] = from + batch->rows[first + (i < count ? i : 0)] * pitch;
        stepc_transpose(STEPC_STORED_F32, rows, 0, width, columns, batch->offsets[first], count);
    }
}

void stepc_unpack(const stepc_matrix *matrix, float *to, const stepc_block *block,
                  const float *from, int64_t pitch)
{
    int64_t columns = block->column_end - block->column_begin;
    row_walk walk = start_walk(matrix, block, block->depth_end - block->depth_begin, 0);
    row_batch batch;
    while (next_batch(&walk, &batch)) {
        if (matrix->column_stride == 1 || columns == 1) {
            for (int i = 0; i < batch.count; i++)
                stepc_copy(to + batch.offsets[i], from + batch.rows[i] * pitch, columns);
            continue;
        }
        for (int64_t j = 0; j < columns; j += STEPC_LANES)
            unpack_by_transposing(&batch, to + j * matrix->column_stride, matrix->column_stride,
                                  (int)stepc_lesser(columns - j, STEPC_LANES), from + j, pitch);
    }
}
