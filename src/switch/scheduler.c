#include "switch/scheduler.h"

#include <time.h>

#include "event/loop.h"

static struct switch_usage read_usage(const struct scheduler *scheduler)
{
    const struct session *session = scheduler->session;
    struct timespec cpu = {0};
    (void)clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    return (struct switch_usage){
        .time = loop_now(session->loop),
        .load = stack_switch_load(session->stack),
        .cpu_time = (uint64_t)cpu.tv_sec * SECOND + (uint64_t)cpu.tv_nsec,
        .spin_time = session->loop->spin_time + scheduler->threads.spin_time,
    };
}

void scheduler_init(struct scheduler *scheduler, struct session *session, unsigned fixed_count)
{
    *scheduler = (struct scheduler){.session = session, .fixed_count = fixed_count};
    switch_threads_init(&scheduler->threads, session->loop, session->stack);
    scheduler->usage = read_usage(scheduler);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    switch_threads_set_count(&scheduler->threads, 1);
    if (scheduler->has_cpus)
        cpus_close(&scheduler->cpus);
}

/* Returns how idle the CPUs were in a period, if that was also asked at its start. */
static uint64_t measure_idle(struct scheduler *scheduler, const struct switch_usage *before)
{
    const uint64_t after = scheduler->usage.idle_time = cpus_idle_time(&scheduler->cpus);
    if (after == NEVER)
        return WHOLE_CPU;
    if (!before->idle_time || after < before->idle_time)
        return 0;
    return (after - before->idle_time) * WHOLE_CPU / (scheduler->usage.time - before->time);
}

/* Ends a period. Unless it returns 1, it has grouped the ports. */
static unsigned choose_count(struct scheduler *scheduler)
{
    struct sheaf_stack *stack = scheduler->session->stack;
    const struct switch_usage before = scheduler->usage;
    const struct switch_usage after = scheduler->usage = read_usage(scheduler);
    const uint64_t duration = after.time - before.time;
    const uint64_t cpu_time = after.cpu_time - before.cpu_time;
    struct load_sample sample = {
        .threads = MAX(scheduler->threads.count, 1),
        .threads_max = 1,
        .rate = (after.load - before.load) * MILLISECOND / duration,
        .busy =
            (cpu_time - MIN(after.spin_time - before.spin_time, cpu_time)) * WHOLE_CPU / duration,
    };
    const bool is_saturated = sample.busy >= SATURATED * sample.threads;
    if (scheduler->fixed_count || is_saturated || sample.threads > 1)
        sample.threads_max = stack_group_ports(stack);
    if (scheduler->fixed_count)
        return MIN(scheduler->fixed_count, sample.threads_max);
    if (sample.threads_max > 1) {
        if (!scheduler->has_cpus)
            cpus_open(&scheduler->cpus);
        scheduler->has_cpus = true;
        const unsigned usable = cpus_usable(&scheduler->cpus);
        sample.threads_max = MIN(sample.threads_max, usable);
    }
    if (is_saturated && sample.threads < sample.threads_max)
        sample.idle = measure_idle(scheduler, &before);
    return scaling_decide(&scheduler->scaling, &sample, after.time);
}

bool scheduler_run(struct scheduler *scheduler)
{
    struct session *session = scheduler->session;
    struct switch_threads *threads = &scheduler->threads;
    if (loop_now(session->loop) >= scheduler->usage.time + SCALING_PERIOD) {
        switch_threads_set_count(threads, choose_count(scheduler));
        if (threads->count > 1)
            stack_assign_ports(session->stack, threads->count);
    }
    /* One thread needs no timer: while it sleeps, there is nothing to decide. */
    const uint64_t period_end = threads->count > 1 ? scheduler->usage.time + SCALING_PERIOD : NEVER;
    return session_wait(session, switch_threads_run(threads, period_end) ? 0 : period_end);
}
