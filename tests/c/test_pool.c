#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "runtime/float_mode.h"
#include "runtime/pool.h"
#include "support/scratch.h"

enum {
    THREADS = 3,
    MAX_TASKS = 200,
};

typedef struct {
    int threads;
    int visits[MAX_TASKS]; /* Plain, since the pool must order all accesses. */
} tally;

static void visit(void *context, int64_t task, int thread)
{
    tally *counts = context;
    counts->visits[task] += thread >= 0 && thread < counts->threads;
}

static bool runs_each_task_once(stepc_pool *pool, int threads, int count)
{
    tally counts = {.threads = threads};
    stepc_pool_run(pool, count, visit, &counts);
    for (int task = 0; task < MAX_TASKS; task++)
        if (counts.visits[task] != (task < count))
            return false;
    return true;
}

static void every_task_runs_once(void **state)
{
    (void)state;
    assert_true(runs_each_task_once(NULL, 1, MAX_TASKS));
    static const int thread_counts[] = {1, 2, 5, 16};
    for (size_t i = 0; i < STEPC_COUNT(thread_counts); i++) {
        stepc_pool *pool = stepc_pool_create(thread_counts[i]);
        assert_non_null(pool);
        for (int launch = 0; launch < 5000; launch++) {
            assert_true(runs_each_task_once(pool, thread_counts[i], launch * 7 % MAX_TASKS));
            if (launch % 500 == 0)
                usleep(1000); /* Lets the workers park. */
        }
        stepc_pool_free(pool);
    }
}

#if defined(__x86_64__) || defined(__aarch64__)
static const bool CAN_FLUSH = true;
#else
static const bool CAN_FLUSH = false;
#endif

static bool flushes_subnormals(void)
{
    volatile float smallest_normal = FLT_MIN;
    volatile float half = smallest_normal / 2;
    return half == 0;
}

typedef struct {
    pthread_barrier_t barrier;
    bool flushes[THREADS], blocks_interrupts[THREADS];
} meeting;

static void meet(void *context, int64_t task, int thread)
{
    (void)task;
    meeting *all = context;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    all->blocks_interrupts[thread] = sigismember(&blocked, SIGINT);
    all->flushes[thread] = flushes_subnormals();
    pthread_barrier_wait(&all->barrier);
}

/* Returns only if all the threads run at once. */
static bool workers_are_set_up(stepc_pool *pool)
{
    meeting all = {0};
    pthread_barrier_init(&all.barrier, NULL, THREADS);
    stepc_pool_run(pool, THREADS, meet, &all);
    pthread_barrier_destroy(&all.barrier);
    for (int thread = 0; thread < THREADS; thread++)
        if (all.blocks_interrupts[thread] != (thread > 0) ||
            all.flushes[thread] != (thread > 0 && CAN_FLUSH))
            return false;
    return true;
}

static void wait_for_the_rest(void *context, int64_t task, int thread)
{
    (void)thread;
    atomic_int *finished = context;
    while (task == 0 && atomic_load(finished) < MAX_TASKS - 1)
        usleep(100);
    atomic_fetch_add(finished, 1);
}

static void the_range_of_a_busy_thread_is_stolen(void **state)
{
    (void)state;
    stepc_pool *pool = stepc_pool_create(2);
    atomic_int finished = 0;
    stepc_pool_run(pool, MAX_TASKS, wait_for_the_rest, &finished);
    assert_int_equal(atomic_load(&finished), MAX_TASKS);
    stepc_pool_free(pool);
}

static bool free_pool(void *pool)
{
    stepc_pool_free(pool);
    return true;
}

static bool use_and_free_pool(void *pool)
{
    return workers_are_set_up(pool) && runs_each_task_once(pool, THREADS, MAX_TASKS) &&
           free_pool(pool);
}

static void parent_and_child_go_on_after_a_fork(void **state)
{
    (void)state;
    stepc_pool *pool = stepc_pool_create(THREADS);
    assert_true(workers_are_set_up(pool));
    expect_child_succeeds(start_child(use_and_free_pool, pool));
    expect_child_succeeds(start_child(free_pool, pool));
    assert_true(use_and_free_pool(pool));
}

static void the_float_mode_is_set_and_restored(void **state)
{
    (void)state;
    volatile float one = 1, tiny = 1e-20F, inside, after;
    fesetround(FE_UPWARD);
    uint64_t previous = stepc_float_mode_enter();
    bool flushed = flushes_subnormals();
    inside = one + tiny;
    stepc_float_mode_restore(previous);
    after = one + tiny;
    fesetround(FE_TONEAREST);
    assert_true(flushed == CAN_FLUSH && !flushes_subnormals());
    assert_true(inside == 1 && after > 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(the_range_of_a_busy_thread_is_stolen),
        cmocka_unit_test(parent_and_child_go_on_after_a_fork),
        cmocka_unit_test(the_float_mode_is_set_and_restored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
