/* One wait of a thread that is inside, for objects and the kernel's descriptors together. */
#ifndef PRELOAD_WAIT_WAIT_H
#define PRELOAD_WAIT_WAIT_H

#include <time.h>

#include "preload/sleep.h"
#include "preload/thread/sleep.h"

struct wait {
    uint64_t deadline;
    enum sleep_kind kind;
    const sigset_t *mask;  /* as for ppoll() */
    struct pollfd *kernel; /* as in struct doze */
    nfds_t kernel_count;
    struct thread *thread;
    bool woken;
};

/* Ends a wait when its object changes. */
struct waiter {
    struct observer observer;
    struct wait *wait;
    unsigned events; /* those that matter, or 0 for every change */
};

void waiter_start(struct waiter *waiter, struct wait *wait, struct file *file, unsigned events);

static inline void waiter_stop(struct waiter *waiter)
{
    list_remove(&waiter->observer.node);
}

/*
 * Returns 0 after a waiter's change, or how many of the kernel's descriptors are ready; else as
 * sleep_on() does. It may be run again.
 */
int wait_run(struct wait *wait);

/* How many of the kernel's descriptors are ready now, or -errno. */
int wait_ask_kernel(const struct wait *wait);

/* A time-out in nanoseconds, or NEVER for NULL. False if it is not valid. */
bool wait_read_timeout(const struct timespec *time, uint64_t *timeout);

/* For a time-out as poll() takes it. */
uint64_t wait_milliseconds(int timeout);

/* When a time-out ends that starts at `now`. */
uint64_t wait_deadline(uint64_t now, uint64_t timeout);

#endif
