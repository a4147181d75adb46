/* How a depthwise problem is cut into blocks, and where its taps fall. */
#ifndef STEPC_RUNTIME_KERNELS_DEPTHWISE_PLAN_H
#define STEPC_RUNTIME_KERNELS_DEPTHWISE_PLAN_H

#include "runtime/kernels/depthwise_sweep.h"
#include "runtime/kernels/kernels.h"
#include "runtime/kernels/range.h"

#define stepc_plan_depthwise STEPC_PER_SET(stepc_plan_depthwise)
#define stepc_depthwise_reach STEPC_PER_SET(stepc_depthwise_reach)
#define stepc_depthwise_phase STEPC_PER_SET(stepc_depthwise_phase)

/* One axis of any pass. Tap t of target position o reads the source at
 * (o * stride + t * dilation - padding) / spread, if that is a whole number. The source is x and
 * the target y or dy. For the input gradient they are dy and dx, and the taps are reversed. */
typedef struct {
    int64_t source, target, taps, stride, spread, dilation, padding;
} stepc_depthwise_axis;

/* A block is a band of the target's rows and a slice of the channels, in one image. */
typedef struct {
    stepc_depthwise_axis height, width;
    int64_t channels, taps;
    int64_t band_rows, bands_in_image, bands, slice_channels, slices;
    /* A task does one slice of one run of bands. Each run has its own partial weight gradient. */
    int64_t run_bands, runs;
    int tile;
    int64_t tiled_columns;                /* Of the widest phase of the target, in whole tiles. */
    int64_t plane_columns;                /* Of the source. */
    int64_t weight_floats;                /* Packed: a cell for each 16 channels and tap. */
    int64_t source_floats, target_floats; /* The two parts of a thread's scratch. */
} stepc_depthwise_plan;

stepc_depthwise_plan stepc_plan_depthwise(const stepc_problem *problem, const stepc_caches *caches);

/* The source positions that `targets` read, padding included. */
stepc_range stepc_depthwise_reach(const stepc_depthwise_axis *axis, stepc_range targets);

/* Target positions that lie `spread` apart use the same taps, and form a phase. This describes the
 * one that starts `targets`, with steps in positions and taps, and returns its first tap. */
int64_t stepc_depthwise_phase(const stepc_depthwise_axis *axis, stepc_range targets,
                              stepc_sweep_axis *phase);

#endif
