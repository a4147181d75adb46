/* Launches are pure, so running one again gives the same bits, random masks included, and needs no
 * new code. The search tries launches in the order of their time for each byte saved, and keeps a
 * change that lowers the peak. Its path does not depend on the limit, which only says where to
 * stop. Then the dearest repeats that turn out not to be needed are taken back. */
#include "backend/cpu/budget.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/arena.h"

enum {
    FLOPS_IN_A_BYTE = 10, /* About what a core computes while it moves one. */
    NEGLIGIBLE_SHARE = 4096,
    MOST_ROUNDS = 4,
    SQUARINGS = 4, /* Of the bytes alive, for a smooth measure of the peak. */
};

typedef struct {
    size_t launch;
    double cost, saved_bytes;
} candidate;

typedef struct {
    stepc_sequence *sequence;
    const stepc_plan *plan;         /* The program's, */
    const stepc_executor *executor; /* and its sizes. */
    int64_t whole_bytes;            /* The arena with no repeats. */
    bool *repeats, *smallest_repeats, *is_shared;
    int64_t smallest;
    candidate *candidates;
    size_t candidate_count;
    int64_t *changes;
    stepc_slot *slots, **slot_order;
} search;

typedef struct {
    int64_t peak;
    double pressure;
} footprint;

static footprint arrange(const search *s)
{
    stepc_arrange(s->sequence, s->repeats);
    const stepc_plan *plan = &s->sequence->plan;
    memset(s->changes, 0, (plan->launch_count + 2) * sizeof *s->changes);
    for (size_t i = 0; i < plan->buffer_count; i++) {
        const stepc_buffer *buffer = &plan->buffers[i];
        int64_t bytes = stepc_executor_buffer_bytes(s->executor, s->sequence->sources[i]);
        s->slots[i] = (stepc_slot){bytes, buffer->first_launch, buffer->last_launch, 0};
        s->changes[buffer->first_launch] += bytes;
        s->changes[buffer->last_launch + 1] -= bytes;
    }
    footprint found = {0};
    int64_t alive = stepc_executor_thread_bytes(s->executor);
    for (size_t i = 0; i < plan->launch_count; i++) {
        alive += s->changes[i];
        found.peak = alive > found.peak ? alive : found.peak;
        double share = (double)alive / (double)s->whole_bytes;
        for (int n = 0; n < SQUARINGS; n++)
            share *= share;
        found.pressure += share;
    }
    return found;
}

/* Of the last arrangement. It takes far longer than the peak, which it is never below. */
static int64_t arena_bytes(const search *s)
{
    int64_t placed = stepc_place_slots(s->slots, s->sequence->plan.buffer_count, s->slot_order);
    return placed < 0 ? INT64_MAX : stepc_executor_thread_bytes(s->executor) + placed;
}

/* ---- What can be repeated ---- */

/* Marks the buffers that change while repeats may run: joins, and variables written early. */
static void find_shared_buffers(const search *s)
{
    for (size_t at = 0; at < s->sequence->backward_end; at++) {
        const stepc_launch *launch = &s->plan->launches[at];
        for (size_t i = 0; i < launch->argument_count; i++) {
            const stepc_argument *argument = &s->plan->arguments[launch->first_argument + i];
            const stepc_buffer *buffer = &s->plan->buffers[argument->buffer];
            if (argument->is_written && (buffer->first_launch != at || !stepc_is_in_arena(buffer)))
                s->is_shared[argument->buffer] = true;
        }
    }
}

static void consider(search *s, size_t at)
{
    const stepc_launch *launch = &s->plan->launches[at];
    if (launch->kind != STEPC_LAUNCH_TILES && launch->kind != STEPC_LAUNCH_KERNEL)
        return;
    double read = 0, written = 0, saved = 0;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const stepc_argument *argument = &s->plan->arguments[launch->first_argument + i];
        const stepc_buffer *buffer = &s->plan->buffers[argument->buffer];
        if (s->is_shared[argument->buffer] && (argument->is_written || !stepc_is_in_arena(buffer)))
            return;
        if (buffer->kind != STEPC_BUFFER_TENSOR)
            continue;
        /* By then the weights that a repeat would read may have changed. */
        if (argument->is_written && buffer->last_launch >= s->sequence->backward_end)
            return;
        double bytes = (double)stepc_executor_buffer_bytes(s->executor, argument->buffer);
        *(argument->is_written ? &written : &read) += bytes;
        if (argument->is_written && buffer->last_launch >= s->sequence->backward_begin)
            saved += bytes;
    }
    if (written * NEGLIGIBLE_SHARE < (double)s->whole_bytes / (double)s->plan->launch_count)
        return;
    /* A repeat that needs what the forward pass would have let go should not keep that alive. */
    s->repeats[at] = saved == 0;
    double cost = stepc_executor_flops(s->executor, at) / FLOPS_IN_A_BYTE + read + written;
    if (written * NEGLIGIBLE_SHARE >= (double)s->whole_bytes)
        s->candidates[s->candidate_count++] = (candidate){at, cost, saved > 0 ? saved : written};
}

static int cheapest_first(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    double difference = a->cost * b->saved_bytes - b->cost * a->saved_bytes;
    if (difference != 0)
        return difference < 0 ? -1 : 1;
    return a->launch < b->launch ? -1 : 1;
}

/* ---- The search ---- */

static bool fits(search *s, footprint now, int64_t limit)
{
    return now.peak <= limit && arena_bytes(s) <= limit;
}

/* Without a fit, it leaves the repeats of the lowest peak. */
static bool descend(search *s, int64_t limit)
{
    footprint best = arrange(s);
    bool has_improved = true;
    for (int round = 0; round < MOST_ROUNDS && has_improved; round++) {
        has_improved = false;
        for (size_t i = 0; i < s->candidate_count; i++) {
            bool *repeats = &s->repeats[s->candidates[i].launch];
            *repeats = !*repeats;
            footprint now = arrange(s);
            if (now.pressure >= best.pressure) {
                *repeats = !*repeats;
                continue;
            }
            if (fits(s, now, limit))
                return true;
            best = now;
            has_improved = true;
            if (now.peak < s->smallest) {
                s->smallest = now.peak;
                memcpy(s->smallest_repeats, s->repeats, s->plan->launch_count * sizeof(bool));
            }
        }
    }
    s->repeats = s->smallest_repeats;
    return false;
}

static void take_back_spare_repeats(search *s, int64_t limit)
{
    for (size_t i = s->candidate_count; i-- > 0;) {
        bool *repeats = &s->repeats[s->candidates[i].launch];
        if (*repeats) {
            *repeats = false;
            *repeats = !fits(s, arrange(s), limit);
        }
    }
}

static void choose(search *s, int64_t limit, bool *known)
{
    footprint plain = arrange(s);
    if (fits(s, plain, limit))
        return;
    bool *none = s->repeats;
    s->repeats = known;
    if (fits(s, arrange(s), limit))
        return;
    s->repeats = none;
    s->smallest = plain.peak;
    find_shared_buffers(s);
    for (size_t at = 0; at < s->sequence->backward_begin; at++)
        consider(s, at);
    qsort(s->candidates, s->candidate_count, sizeof *s->candidates, cheapest_first);
    if (descend(s, limit)) {
        take_back_spare_repeats(s, limit);
        memcpy(known, s->repeats, s->plan->launch_count * sizeof(bool));
    }
    arrange(s);
}

bool stepc_arrange_within(stepc_sequence *sequence, stepc_executor_setup setup, int64_t batch,
                          int64_t limit, bool *known)
{
    const stepc_plan *plan = setup.plan = &sequence->program->plan;
    stepc_executor *executor = stepc_executor_create(&setup);
    stepc_region region = {0};
    search s = {.sequence = sequence,
                .plan = plan,
                .executor = executor,
                .whole_bytes = executor ? stepc_executor_bind(executor, batch) : 0,
                .repeats = STEPC_NEW(&region, bool, plan->launch_count),
                .smallest_repeats = STEPC_NEW(&region, bool, plan->launch_count),
                .is_shared = STEPC_NEW(&region, bool, plan->buffer_count),
                .candidates = STEPC_NEW(&region, candidate, plan->launch_count),
                .changes = STEPC_NEW(&region, int64_t, 2 * plan->launch_count + 2),
                .slots = STEPC_NEW(&region, stepc_slot, 2 * plan->buffer_count),
                .slot_order = STEPC_NEW(&region, stepc_slot *, 2 * plan->buffer_count)};
    bool has_memory = executor && !region.failed;
    if (has_memory && s.whole_bytes > 0)
        choose(&s, limit, known);
    else
        stepc_arrange(sequence, NULL);
    stepc_region_free(&region);
    stepc_executor_free(executor);
    return has_memory;
}
