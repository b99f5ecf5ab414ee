/*
 * Runs a switch on more threads while one is not enough. The switch stays one stack, with one set
 * of tables and one event loop, and alternates between two phases.
 *
 * In a serial phase the main thread runs the loop, exactly as a switch without threads does.
 *
 * In a parallel phase each thread polls the busy ports that were lent to it (api/switch.h), and the
 * loop stands still. The other ports have asked for a wake-up, as before a sleep. The phase ends as
 * soon as the loop has work, a worker meets a frame that it cannot forward alone, or a worker runs
 * dry. So only forwarding ever runs in parallel, and nothing else needs a lock.
 *
 * If parallel phases keep ending early, the serial ones between them grow, and the switch runs at
 * about the speed of one thread. workers/scaling.h decides how many threads there are.
 */
#ifndef SWITCH_THREADS_H
#define SWITCH_THREADS_H

#include <semaphore.h>

#include "api/switch.h"
#include "workers/threads.h"

struct switch_threads;

struct switch_thread {
    struct switch_threads *all;
    struct switch_worker *worker;
    pthread_t thread;
    sem_t start;
    sem_t done;
    bool must_exit;
};

/* The first thread is the caller's. */
struct switch_threads {
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    unsigned count; /* 0 while the switch has no workers */
    struct switch_worker *workers[SWITCH_THREADS_MAX];
    struct switch_thread threads[SWITCH_THREADS_MAX];
    pthread_mutex_t allocator_lock;
    uint64_t serial_time; /* how long the latest serial phase had to last */
    uint64_t serial_until;
    _Atomic uint64_t spin_time; /* of all workers, in polls without work */
    atomic_bool must_stop;
};

void switch_threads_init(struct switch_threads *threads, struct sheaf_loop *loop,
                         struct sheaf_stack *stack);

/* Starts or ends threads, as far as the system allows. Set it to 1 before the stack is freed. */
void switch_threads_set_count(struct switch_threads *threads, unsigned count);

/* Runs a parallel phase, if one is due, until `deadline` at the latest. Returns whether it did. */
bool switch_threads_run(struct switch_threads *threads, uint64_t deadline);

#endif
