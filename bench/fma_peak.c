/* Measures the float32 multiply-add rate that no kernel can pass on this CPU, and prints it as
 * JSON. usage: fma_peak [THREADS] */

#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "runtime/pool.h"

enum {
    ITERATIONS = 200000,
    TASKS_PER_THREAD = 200, /* Short tasks keep fast and slow cores busy to the end. */
    TRIALS = 7,
    MAX_THREADS = 4096
};

typedef struct {
    const char *name;
    stepc_task *task;
    int floats; /* Updated in each iteration. */
} probe;

/* A task that updates `chains` independent vectors: enough of them to hide the latency of every
 * arithmetic pipe, and few enough to stay in registers. Volatile keeps the work from being folded
 * away. This is a macro because the vector width and the target must be literal. */
#define DEFINE_PROBE(name, attributes, lanes, chains)                                      \
    attributes static void name##_task(void *context, int64_t task, int thread)            \
    {                                                                                      \
        (void)context, (void)task, (void)thread;                                           \
        typedef float vector __attribute__((vector_size((lanes) * sizeof(float))));        \
        volatile vector opaque = (vector){0} + 0.5f;                                       \
        vector factor = opaque, addend = opaque, sums[chains];                             \
        UNROLL for (int i = 0; i < (chains); i++) sums[i] = opaque;                        \
        for (int iteration = 0; iteration < ITERATIONS; iteration++)                       \
            UNROLL for (int i = 0; i < (chains); i++) sums[i] = sums[i] * factor + addend; \
        UNROLL for (int i = 0; i < (chains); i++) opaque = sums[i];                        \
    }                                                                                      \
    static const probe name##_probe = {#name, name##_task, (lanes) * (chains)}
#define UNROLL _Pragma("GCC unroll 32")

#if defined(__x86_64__)
DEFINE_PROBE(avx512, __attribute__((target("avx512f"))), 16, 24);
DEFINE_PROBE(avx2, __attribute__((target("avx2,fma"))), 8, 14);
DEFINE_PROBE(baseline, , 4, 14);
#elif defined(__aarch64__)
DEFINE_PROBE(neon, , 4, 24);
#else
DEFINE_PROBE(baseline, , 4, 14);
#endif

static const probe *widest_probe(void)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f"))
        return &avx512_probe;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &avx2_probe;
#endif
#if defined(__aarch64__)
    return &neon_probe;
#else
    return &baseline_probe;
#endif
}

static double best_flops_per_second(const probe *chosen, stepc_pool *pool, int64_t tasks)
{
    double flops = 2.0 * chosen->floats * ITERATIONS * (double)tasks;
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = stepc_seconds();
        stepc_pool_run(pool, tasks, chosen->task, NULL);
        double rate = flops / (stepc_seconds() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

int main(int argc, char **argv)
{
    char *end = "";
    long threads = argc > 1 ? strtol(argv[1], &end, 10) : stepc_default_threads();
    if (argc > 2 || *end || threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: fma_peak [THREADS], with 1 to %d threads\n", MAX_THREADS);
        return 2;
    }
    stepc_pool *pool = stepc_pool_create((int)threads);
    if (!pool) {
        fprintf(stderr, "fma_peak: cannot start %ld threads\n", threads);
        return 1;
    }
    const probe *chosen = widest_probe();
    printf("{\"instruction_set\": \"%s\", \"threads\": %ld, \"flops_per_second\": %.0f}\n",
           chosen->name, threads, best_flops_per_second(chosen, pool, threads * TASKS_PER_THREAD));
    stepc_pool_free(pool);
    return 0;
}
