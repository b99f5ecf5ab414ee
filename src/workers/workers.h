/*
 * Spreads the work of one loop over threads while load calls for that, and gathers it again.
 *
 * The work comes in units, such as a gateway's guests. A unit keeps its stack, sockets and timers
 * in a subloop of its own (event/loop.h), and so can move as a whole. Under light load the main
 * loop runs all units, and there is no thread. Under heavy load they all move to worker threads,
 * each with a loop of its own, and the main loop keeps only what serves them all: listeners,
 * signals, DNS, statistics. scaling.h says when that happens.
 *
 * Three rules make it safe:
 *
 * 1. Workers run only while the main thread sleeps in workers_run(). When the main loop has work,
 *    they are paused between two rounds. So the main loop's handlers, and the program around it,
 *    may use any unit without a lock, just as if there were no threads. Units move only then.
 * 2. A unit uses what belongs to the main loop, such as a log or an allocator, only under
 *    loop_lock() of that loop. It may arm timers and defer work there. Workers take that lock for
 *    each new flow, and never for each packet.
 * 3. A unit touches another only if workers_may_use() says so. Otherwise it defers that work to the
 *    main loop. Units that often do so are put on one thread.
 *
 * There is one lock, and whoever holds it waits for no other thread, so nothing can deadlock. The
 * price is a pause of about one round for each event of the main loop. Whatever comes often belongs
 * in a unit.
 */
#ifndef WORKERS_WORKERS_H
#define WORKERS_WORKERS_H

#include "event/loop.h"

#define WORKERS_MAX 64

/* A thread's `sync` is called this often while it has work, and once after that. */
#define WORKER_SYNC_INTERVAL MILLISECOND

struct workers;

/* Embed it, zeroed, and set the first three fields. */
struct work_unit {
    struct sheaf_loop *loop; /* a subloop of the main loop */
    /* What it has sent and received so far. */
    struct link_traffic (*count_traffic)(const struct work_unit *unit);
    /* It has moved to the thread with this state, or with NULL to the main loop. May be NULL. */
    void (*moved)(struct work_unit *unit, void *state);

    struct list_node node;
    unsigned thread;  /* 0 for the main loop, and else a worker's number */
    unsigned planned; /* by placement.c */
    struct link_traffic counted;
    uint64_t bytes;            /* in the latest period */
    double cost_per_byte;      /* before threads were last added */
    struct work_unit *partner; /* that it sent to last */
    unsigned sent_to_partners; /* in this period */
    struct work_unit *leader;  /* these two belong to placement.c */
    uint64_t cost;
};

/* Keeps state for each worker, such as buffers that its units share. */
struct worker_calls {
    /* Called on the main thread, as `end` is. Returns the state, or NULL without memory. */
    void *(*start)(void *context, struct sheaf_loop *loop);
    void (*end)(void *state);  /* its units have left */
    void (*sync)(void *state); /* called on the worker, between rounds */
};

/*
 * Starts no thread. It reads files, so call it before confinement. `fixed_count` is the number of
 * threads to use whatever the load, or 0 to let the load decide. NULL without memory.
 */
struct workers *workers_new(struct sheaf_loop *loop, unsigned fixed_count);

/* Its units must have been removed. Accepts NULL. */
void workers_free(struct workers *workers);

/* Optional. No worker may exist. */
void workers_set_calls(struct workers *workers, const struct worker_calls *calls, void *context);

/* Both are for the main thread. The second accepts a unit that was never added. */
void workers_add(struct workers *workers, struct work_unit *unit);
void workers_remove(struct workers *workers, struct work_unit *unit);

/* The most threads that it would use just now. */
unsigned workers_count_max(const struct workers *workers);

/* Takes the place of sheaf_loop_run() of the main loop, but may return 0 before the deadline. */
int workers_run(struct workers *workers, uint64_t deadline);

/* Changes `fixed_count`, at once. With 1, all units are back in the main loop. Not for handlers. */
void workers_fix_count(struct workers *workers, unsigned fixed_count);

/* Whether the calling thread may use what belongs to this subloop. */
bool workers_may_use(const struct sheaf_loop *subloop);

/* Call it for each packet that a unit passes to another. */
static inline void work_unit_sent_to(struct work_unit *unit, struct work_unit *other)
{
    unit->partner = other;
    unit->sent_to_partners++;
}

#endif
