/* The inner loops of depthwise convolution. They sweep a plane: a dense image whose pixels are
 * cells of 16 channels, with the padding at its left and right written out as zeros. */
#ifndef STEPC_RUNTIME_KERNELS_DEPTHWISE_SWEEP_H
#define STEPC_RUNTIME_KERNELS_DEPTHWISE_SWEEP_H

#include "runtime/kernels/read_ahead.h"

#define stepc_choose_tile STEPC_PER_SET(stepc_choose_tile)
#define stepc_choose_sweeper STEPC_PER_SET(stepc_choose_sweeper)

enum {
    STEPC_CELL = STEPC_LINE_FLOATS,
};

/* One axis of a sweep. Tap t of output o reads the plane at start + o * stride + t * dilation. */
typedef struct {
    int64_t outputs, taps, start, stride, dilation;
    int64_t output_step, weight_step; /* In floats. */
} stepc_sweep_axis;

typedef struct {
    const float *plane;
    /* Rows outside the plane are left out. Its width must serve whole tiles of outputs. */
    int64_t plane_rows, plane_columns;
    stepc_sweep_axis height, width;
    int channels; /* In use, of the cell's. */
    float *weights, *outputs;
    /* Takes a step for each tile and vector, and in `correlate` for each row of taps as well. */
    stepc_read_ahead *ahead;
} stepc_sweep;

typedef struct {
    int tile;   /* Neighbouring outputs that share registers. */
    int taps;   /* Neighbouring taps that share registers. */
    int stride; /* 0 for any. */
    /* Sets the outputs. */
    void (*convolve)(const stepc_sweep *sweep);
    /* Adds to the weights their gradient. The outputs are a plane too, filled up to whole tiles. */
    void (*correlate)(const stepc_sweep *sweep);
} stepc_sweeper;

/* The tile that covers a row of `outputs` at the least cost. */
int stepc_choose_tile(int64_t outputs);

const stepc_sweeper *stepc_choose_sweeper(int tile, const stepc_sweep_axis *width);

#endif
