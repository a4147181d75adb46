/* Overlapping windows would widen each element of a 16-bit image many times over. So the lines that
 * a range of output pixels reads, its band, are widened once, and then serve as a float32 image. */
#ifndef STEPC_RUNTIME_KERNELS_BAND_H
#define STEPC_RUNTIME_KERNELS_BAND_H

#include "runtime/kernels/patches.h"
#include "runtime/kernels/range.h"

#define stepc_band_floats STEPC_PER_SET(stepc_band_floats)
#define stepc_widen_band STEPC_PER_SET(stepc_widen_band)

/* Room for the band of any `pixels` output pixels in a row, of which a task reads `depth` channels.
 * 0 if a band would save little, or take more than `limit` floats. */
int64_t stepc_band_floats(const stepc_patches *patches, int64_t pixels, int64_t depth,
                          int64_t limit);

/* Makes `source` read from `band`. There is at least one pixel. */
void stepc_widen_band(const stepc_patches *patches, stepc_range pixels, stepc_patch_source *source,
                      float *band);

#endif
