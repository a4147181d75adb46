#include "backend/profile.h"

#include <stdlib.h>

#include "base/common.h"

bool stepc_profile_init(stepc_profile *profile, size_t kernel_count)
{
    profile->kernel_count = kernel_count;
    profile->fastest = calloc(kernel_count + 1, sizeof *profile->fastest);
    return profile->fastest;
}

void stepc_profile_free(stepc_profile *profile)
{
    free(profile->fastest);
    *profile = (stepc_profile){0};
}

void stepc_profile_start(stepc_profile *profile, int64_t batch)
{
    if (!profile->is_on)
        return;
    for (size_t i = 0; batch != profile->batch && i < profile->kernel_count; i++)
        profile->fastest[i] = -1;
    profile->batch = batch;
    profile->last_time = stepc_seconds();
}

void stepc_profile_kernel(void *profile, size_t kernel)
{
    stepc_profile *self = profile;
    if (!self->is_on)
        return;
    double now = stepc_seconds();
    if (self->fastest[kernel] < 0 || now - self->last_time < self->fastest[kernel])
        self->fastest[kernel] = now - self->last_time;
    self->last_time = now;
}

double stepc_profile_seconds(const stepc_profile *profile, size_t kernel, int64_t batch)
{
    return batch == profile->batch ? profile->fastest[kernel] : -1;
}
