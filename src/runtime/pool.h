/* The thread pool. Callers cut work into tasks by shape alone and give each task its own results,
 * so the number of threads never changes a bit. */
#ifndef STEPC_RUNTIME_POOL_H
#define STEPC_RUNTIME_POOL_H

#include <stdint.h>

typedef struct stepc_pool stepc_pool;

/* `thread` is below the pool's thread count and picks that thread's scratch memory. */
typedef void stepc_task(void *context, int64_t task, int thread);

/* The smaller of the affinity mask and the container's quota. */
int stepc_default_threads(void);

/* The calling thread counts as one of `threads`. NULL if the system refuses threads or memory. */
stepc_pool *stepc_pool_create(int threads);
void stepc_pool_free(stepc_pool *pool);

/* 1 for a NULL pool. */
int stepc_pool_threads(const stepc_pool *pool);

/* Runs tasks 0 to count - 1 and returns when all are done. Threads tend to take neighbouring
 * tasks, which can therefore share cached data. Workers flush subnormals. After a fork, the
 * child's first call starts new workers. A NULL pool runs everything on the caller. A pool serves
 * one call at a time, so a task must not launch on it. */
void stepc_pool_run(stepc_pool *pool, int64_t count, stepc_task *task, void *context);

#endif
