/* All three passes of a 3x3 convolution with stride and dilation 1, by Winograd's F(4x4, 3x3). The
 * output is cut into tiles of 4x4 pixels. Tiles and filters are transformed to their values at 6x6
 * points, where the convolution is one matrix product for each point: 36 multiplications for 144.
 *
 * Rounding errors are a few times those of the direct form, and scale with the largest values in
 * a tile. An infinity or NaN spreads, as NaN, over the tiles that read it, and over all nine taps
 * of a weight gradient. */
#ifndef STEPC_RUNTIME_KERNELS_WINOGRAD_H
#define STEPC_RUNTIME_KERNELS_WINOGRAD_H

#include "runtime/kernels/kernels.h"
#include "runtime/kernels/vector.h"

#define stepc_winograd_wins STEPC_PER_SET(stepc_winograd_wins)
#define stepc_winograd_needs STEPC_PER_SET(stepc_winograd_needs)
#define stepc_winograd_run STEPC_PER_SET(stepc_winograd_run)

/* Whether this form applies and should beat the direct one. Takes a problem of any kind, and does
 * not look at its storage or epilogue, which must not change a bit. */
bool stepc_winograd_wins(const stepc_problem *problem, const stepc_caches *caches);

stepc_kernel_needs stepc_winograd_needs(const stepc_problem *problem, const stepc_caches *caches);
void stepc_winograd_run(const stepc_problem *problem, const stepc_caches *caches,
                        const stepc_kernel_call *call);

#endif
