/* Runs a switch's loop, measures its load, and gives it the threads that this load calls for. */
#ifndef SWITCH_SCHEDULER_H
#define SWITCH_SCHEDULER_H

#include "session/session.h"
#include "switch/threads.h"
#include "workers/cpus.h"
#include "workers/scaling.h"

/* Totals since the start. */
struct switch_usage {
    uint64_t time;
    uint64_t load; /* of stack_switch_load() */
    uint64_t cpu_time;
    uint64_t spin_time;
    uint64_t idle_time; /* of the machine's CPUs; 0 if it was not read */
};

struct scheduler {
    struct session *session;
    unsigned fixed_count; /* of threads, or 0 */
    bool has_cpus;        /* they are opened at the first need, which saves the start that time */
    struct cpus cpus;
    struct scaling scaling;
    struct switch_usage usage; /* at the start of this period */
    struct switch_threads threads;
};

/* With a `fixed_count`, busy groups of ports get up to that many threads whatever the load. */
void scheduler_init(struct scheduler *scheduler, struct session *session, unsigned fixed_count);
void scheduler_destroy(struct scheduler *scheduler);

/* Takes the place of session_wait(). */
bool scheduler_run(struct scheduler *scheduler);

#endif
