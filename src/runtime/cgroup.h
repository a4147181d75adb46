/* The limits of the container, from control groups of version 1 or 2. A process is bound by its
 * own group and by every ancestor. `process` is the folder that describes it: "/proc/self". */
#ifndef STEPC_RUNTIME_CGROUP_H
#define STEPC_RUNTIME_CGROUP_H

#include <stdint.h>

/* The CPU quota in cores, rounded up. INT64_MAX without one. */
int64_t stepc_cgroup_cores(const char *process);

/* Bytes left below the memory limit, with reclaimable cache counted as free. INT64_MAX without a
 * limit. */
int64_t stepc_cgroup_available_memory(const char *process);

#endif
