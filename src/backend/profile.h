/* The best time of each kernel of a program, at one batch size. */
#ifndef STEPC_BACKEND_PROFILE_H
#define STEPC_BACKEND_PROFILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Start from {0}. */
typedef struct {
    bool is_on;
    int64_t batch; /* Of the times. 0 forgets them. */
    size_t kernel_count;
    double *fastest; /* Seconds; negative until the kernel has run. */
    double last_time;
} stepc_profile;

/* False without memory. */
bool stepc_profile_init(stepc_profile *profile, size_t kernel_count);
void stepc_profile_free(stepc_profile *profile);

/* A device calls the first before each run, and the second after each kernel. */
void stepc_profile_start(stepc_profile *profile, int64_t batch);
void stepc_profile_kernel(void *profile, size_t kernel);

/* Negative if the kernel has not been timed at this batch size. */
double stepc_profile_seconds(const stepc_profile *profile, size_t kernel, int64_t batch);

#endif
