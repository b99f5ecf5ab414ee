/* Starts, pauses and ends worker threads, and is the lock of their main loop. */
#ifndef WORKERS_THREADS_H
#define WORKERS_THREADS_H

#include <pthread.h>
#include <stdatomic.h>

#include "workers/workers.h"

/* Starts a thread that gets only the signals that it causes itself. False if the system refuses. */
bool thread_start(pthread_t *thread, void *(*function)(void *context), void *context);

struct worker {
    struct threads *threads;
    pthread_t thread;
    struct sheaf_loop *loop;
    struct sheaf_wakeup *wakeup;
    void *state;
    unsigned resumes; /* that it has seen */
    bool must_end;
    int error; /* of its loop */
};

/* Only the main thread calls the functions below. The workers are paused unless it sleeps. */
struct threads {
    struct sheaf_loop *loop;
    const struct worker_calls *calls; /* or NULL */
    void *context;
    unsigned count;
    struct worker *workers[WORKERS_MAX];
    atomic_bool must_pause;
    atomic_bool must_report_work; /* the first worker that has some wakes the main thread */

    /* Workers read the fields above in each round, and write those below. */
    uint8_t padding[CACHE_LINE];
    struct loop_lock loop_lock;
    pthread_mutex_t loop_mutex;
    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t resumed;
    pthread_cond_t paused;
    unsigned resumes;
    unsigned running;
};

void threads_init(struct threads *threads, struct sheaf_loop *loop);
void threads_destroy(struct threads *threads);

/* Starts one more worker. False if the system refuses. */
bool threads_add(struct threads *threads);

/* Ends the last worker, whose loop must run no subloop. */
void threads_remove(struct threads *threads);

/*
 * Lets the workers run, each for a round at least, until the main loop has work or `deadline`
 * comes. Returns 0, -EINTR, or the error of a worker's loop.
 */
int threads_run(struct threads *threads, uint64_t deadline);

/* The CPU time that a thread has used without busy polling. 0 is the main thread. */
uint64_t threads_busy_time(const struct threads *threads, unsigned number);

#endif
