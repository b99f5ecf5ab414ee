/*
 * Decides how many threads to use, from a sample of each period's load.
 *
 * Threads are added when one is saturated by several units, and a CPU that we may use has been
 * idle. That only predicts a gain: the idle CPU may be a sibling of the busy one, or a quota may be
 * shared. So they stay only for as long as they do more than the fewer threads did, and more than
 * fewer could. After an attempt that gained nothing, the wait for the next one doubles.
 */
#ifndef WORKERS_SCALING_H
#define WORKERS_SCALING_H

#include "base/util.h"

#define SCALING_PERIOD (50 * MILLISECOND)

/* Times are given as parts of one CPU. */
#define WHOLE_CPU UINT64_C(1000)
#define SATURATED (WHOLE_CPU * 8 / 10)

struct load_sample {
    unsigned threads;
    unsigned threads_max; /* that have a CPU, and a unit with work */
    uint64_t rate; /* of work, in any measure that stays the same while `rate_before` is set */
    uint64_t busy; /* of all threads, without busy polling */
    uint64_t idle; /* of the CPUs; 0 unless a saturated thread could pass some work on */
};

/* Zero it. */
struct scaling {
    uint64_t previous_rate;
    unsigned threads_before; /* the latest growth */
    uint64_t rate_before;    /* likewise; 0 once that no longer counts */
    uint64_t grown_at;
    unsigned periods; /* since the threads changed or were judged; the next two are their sums */
    uint64_t rate_sum;
    uint64_t busy_sum;
    uint64_t backoff;
    uint64_t next_attempt;
};

/* Returns the number of threads for the next period. */
unsigned scaling_decide(struct scaling *scaling, const struct load_sample *sample, uint64_t now);

#endif
