/* Measures the load of each period, and moves units as scaling.c and placement.c decide. */
#include "workers/workers.h"

#include <stdlib.h>

#include "workers/cpus.h"
#include "workers/placement.h"
#include "workers/threads.h"

/* Moving a unit costs two system calls for each of its sockets. It gets this part of the time. */
#define MOVING_SHARE 20

/* Copying this much costs about as much as handling a frame. */
#define BYTES_PER_FRAME_COST (8 * KIB)

struct workers {
    struct threads threads;
    struct list units;
    bool has_new_units;
    unsigned fixed_count;
    struct cpus cpus;
    struct scaling scaling;
    uint64_t period_start;
    uint64_t period_end;
    bool is_idle; /* the latest period had no work, so none need be timed until there is some */
    uint64_t busy_times[WORKERS_MAX + 1]; /* at the period's start, by thread */
    uint64_t idle_time;                   /* likewise, of the CPUs; 0 if it was not read */
};

/* What the threads did in a period. */
struct period {
    struct load_sample sample;
    uint64_t loads[WORKERS_MAX + 1]; /* by thread */
    uint64_t highest_load;
    bool has_traffic;
    bool can_shed; /* a saturated thread has several groups of units with work */
    bool parts_partners;
};

static struct work_unit *unit_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct work_unit, node);
}

/* ---- Moving ---- */

static bool move(struct workers *workers, struct work_unit *unit, unsigned thread)
{
    const struct worker *worker = thread ? workers->threads.workers[thread - 1] : NULL;
    if (unit->thread == thread)
        return true;
    if (subloop_move(unit->loop, worker ? worker->loop : workers->threads.loop) < 0)
        return false;
    unit->thread = thread;
    if (unit->moved)
        unit->moved(unit, worker ? worker->state : NULL);
    return true;
}

static void start_period(struct workers *workers)
{
    for (unsigned thread = 0; thread <= workers->threads.count; thread++)
        workers->busy_times[thread] = threads_busy_time(&workers->threads, thread);
    workers->period_start = sheaf_now();
    workers->period_end = workers->period_start + SCALING_PERIOD;
}

/* One thread is the main thread alone. A unit that cannot move keeps its worker. */
static void spread(struct workers *workers, unsigned count)
{
    struct threads *threads = &workers->threads;
    const uint64_t start = sheaf_now();
    while (count > 1 && threads->count < count && threads_add(threads))
        continue;
    count = MIN(count, threads->count) > 1 ? MIN(count, threads->count) : 0;
    if (count)
        placement_plan(&workers->units, count);
    unsigned needed = count;
    LIST_EACH (node, &workers->units) {
        if (!move(workers, unit_of(node), count ? unit_of(node)->planned : 0))
            needed = MAX(needed, unit_of(node)->thread);
    }
    while (threads->count > needed)
        threads_remove(threads);
    workers->has_new_units = false;
    workers->idle_time = 0;
    start_period(workers);
    workers->period_end += (workers->period_start - start) * MOVING_SHARE;
}

/* ---- Measuring ---- */

/*
 * Values a unit's bytes at what they cost on fewer threads. Frames or CPU time would show a gain
 * where batches have only become smaller, and plain bytes would hide the units with small packets.
 */
static uint64_t rate_of(const struct workers *workers, struct work_unit *unit, uint64_t duration)
{
    const double bytes = (double)unit->bytes / (double)duration;
    if (!workers->scaling.rate_before || unit->cost_per_byte <= 0)
        unit->cost_per_byte = unit->bytes ? (double)unit->cost / bytes : 0;
    return (uint64_t)(bytes * unit->cost_per_byte);
}

/* Divides each thread's busy time among its units, by their traffic. */
static void measure(struct workers *workers, uint64_t duration, struct period *period)
{
    uint64_t work[WORKERS_MAX + 1] = {0};
    uint64_t *loads = period->loads;
    LIST_EACH (node, &workers->units) {
        struct work_unit *unit = unit_of(node);
        const struct link_traffic counted = unit->count_traffic(unit);
        unit->bytes = counted.bytes - unit->counted.bytes;
        unit->cost = counted.frames - unit->counted.frames + unit->bytes / BYTES_PER_FRAME_COST;
        unit->counted = counted;
        work[unit->thread] += unit->cost;
    }
    for (unsigned thread = 0; thread <= workers->threads.count; thread++) {
        const int64_t busy =
            (int64_t)(threads_busy_time(&workers->threads, thread) - workers->busy_times[thread]);
        loads[thread] = work[thread] ? (uint64_t)MAX(busy, 0) * WHOLE_CPU / duration : 0;
        period->highest_load = MAX(period->highest_load, loads[thread]);
        period->sample.busy += loads[thread];
        period->has_traffic |= work[thread] > 0;
    }
    LIST_EACH (node, &workers->units) {
        struct work_unit *unit = unit_of(node);
        unit->cost = unit->cost * loads[unit->thread] / MAX(work[unit->thread], 1);
        period->sample.rate += rate_of(workers, unit, duration);
    }
}

static void find_groups(struct workers *workers, struct period *period)
{
    unsigned groups[WORKERS_MAX + 1] = {0};
    period->sample.threads_max = MIN(MAX(placement_group(&workers->units), 1), WORKERS_MAX);
    LIST_EACH (node, &workers->units) {
        struct work_unit *unit = unit_of(node);
        groups[unit->thread] += unit->cost >= UNIT_COST_MIN;
        period->can_shed |= groups[unit->thread] > 1 && period->loads[unit->thread] >= SATURATED;
        period->parts_partners |= unit->thread != unit->leader->thread;
        unit->sent_to_partners = 0;
    }
}

/* Reading it is not free on a large machine, so that is done only while it matters. */
static uint64_t measure_idle(struct workers *workers, uint64_t duration, bool matters)
{
    const uint64_t before = workers->idle_time;
    const uint64_t after = workers->idle_time = matters ? cpus_idle_time(&workers->cpus) : 0;
    if (after == NEVER)
        return WHOLE_CPU;
    return before && after > before ? (after - before) * WHOLE_CPU / duration : 0;
}

static unsigned choose_count(struct workers *workers, struct period *period, uint64_t duration)
{
    struct load_sample *sample = &period->sample;
    if (workers->fixed_count)
        return workers->fixed_count;
    if (period->can_shed || sample->threads > 1)
        sample->threads_max = MIN(sample->threads_max, cpus_usable(&workers->cpus));
    sample->idle =
        measure_idle(workers, duration, period->can_shed && sample->threads < sample->threads_max);
    return scaling_decide(&workers->scaling, sample, workers->period_start + duration);
}

static void end_period(struct workers *workers)
{
    const uint64_t duration = sheaf_now() - workers->period_start;
    const unsigned threads = MAX(workers->threads.count, 1);
    struct period period = {.sample.threads = threads};
    measure(workers, duration, &period);
    find_groups(workers, &period);
    workers->is_idle = workers->fixed_count && !period.has_traffic;
    const unsigned count = choose_count(workers, &period, duration);
    const bool is_uneven = threads > 1 && period.can_shed &&
                           placement_plan(&workers->units, threads) < period.highest_load / 4 * 3;
    if (count != threads || is_uneven || period.parts_partners)
        spread(workers, count);
    else
        start_period(workers);
}

/* ---- The interface ---- */

struct workers *workers_new(struct sheaf_loop *loop, unsigned fixed_count)
{
    struct workers *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    threads_init(&made->threads, loop);
    list_init(&made->units);
    made->fixed_count = MIN(fixed_count, WORKERS_MAX);
    cpus_open(&made->cpus);
    start_period(made);
    return made;
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    threads_destroy(&workers->threads);
    cpus_close(&workers->cpus);
    free(workers);
}

void workers_set_calls(struct workers *workers, const struct worker_calls *calls, void *context)
{
    workers->threads.calls = calls;
    workers->threads.context = context;
}

void workers_add(struct workers *workers, struct work_unit *unit)
{
    unit->leader = unit;
    list_append(&workers->units, &unit->node);
    workers->has_new_units = true;
}

void workers_remove(struct workers *workers, struct work_unit *unit)
{
    list_remove(&unit->node);
    LIST_EACH (node, &workers->units) {
        struct work_unit *other = unit_of(node);
        if (other->partner == unit)
            other->partner = NULL;
        if (other->leader == unit)
            other->leader = other;
    }
}

unsigned workers_count_max(const struct workers *workers)
{
    return workers->fixed_count ? workers->fixed_count
                                : MIN(cpus_usable(&workers->cpus), WORKERS_MAX);
}

void workers_fix_count(struct workers *workers, unsigned fixed_count)
{
    workers->fixed_count = MIN(fixed_count, WORKERS_MAX);
    if (fixed_count)
        spread(workers, workers->fixed_count);
}

static int run_with_threads(struct workers *workers, uint64_t deadline)
{
    struct threads *threads = &workers->threads;
    threads->must_report_work = workers->is_idle;
    const int result =
        threads_run(threads, workers->is_idle ? deadline : MIN(deadline, workers->period_end));
    workers->is_idle = threads->must_report_work;
    return result < 0 ? result : sheaf_loop_run(threads->loop, 0);
}

int workers_run(struct workers *workers, uint64_t deadline)
{
    struct threads *threads = &workers->threads;
    if (workers->has_new_units && (threads->count || workers->fixed_count > 1))
        spread(workers, MAX(threads->count, workers->fixed_count));
    const int work = threads->count ? run_with_threads(workers, deadline)
                                    : sheaf_loop_run(threads->loop, deadline);
    if (loop_now(threads->loop) >= workers->period_end)
        end_period(workers);
    return work;
}
