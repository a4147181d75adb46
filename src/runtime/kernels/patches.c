#include "runtime/kernels/patches.h"

const float *stepc_patches_stage(const stepc_patches *patches, stepc_patch_source *source,
                                 int64_t offset, int64_t x, int64_t length)
{
    float *staged = source->staging;
    source->staging += stepc_round_up(length, STEPC_LANES);
    if (!patches->merges_taps) {
        for (int64_t i = 0; i < length; i++)
            staged[i] = source->image[offset + i * patches->depth_stride];
        return staged;
    }
    /* The run hangs over the left or right edge. */
    int64_t begin = stepc_greater(-x, 0) * patches->depth;
    int64_t end = stepc_lesser((patches->width.input - x) * patches->depth, length);
    stepc_copy(staged, source->zeros, stepc_round_up(length, STEPC_LANES));
    stepc_copy(staged + begin, source->image + (offset + begin), end - begin);
    return staged;
}
