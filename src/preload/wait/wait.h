/*
 * Makes a thread wait for wait queues and the kernel's descriptors together. It drives the stack,
 * busy-polls if the loop's policy says that this pays, and then sleeps. The thread must be inside,
 * and in no handler. Other threads may have run meanwhile, whatever a call returns.
 */
#ifndef PRELOAD_WAIT_WAIT_H
#define PRELOAD_WAIT_WAIT_H

#include "preload/fd/file.h"
#include "preload/thread/drive.h"

enum wait_kind {
    WAIT_INTERRUPTIBLE,   /* any signal handler gives -EINTR, as for a socket with a time-out */
    WAIT_RESTARTABLE,     /* a handler with SA_RESTART gives -ERESTART */
    WAIT_UNINTERRUPTIBLE, /* signals and cancellation are deferred: for short waits only */
};

/*
 * Returns 0 once `queue` is woken, and the caller checks its condition again. Else it returns
 * -ETIMEDOUT at `deadline` (a time of sheaf_now(), or NEVER), -EINTR, or -ERESTART, which a
 * cancellation gives too. The caller keeps the queue alive.
 */
int wait_on(struct list *queue, uint64_t deadline, enum wait_kind kind);

/* Waits for one descriptor of the kernel's, without a time-out. It returns as wait_on() does. */
int wait_for_kernel(int fd, short events);

/* ---- For poll(), select() and epoll_wait() ---- */

/* The caller sets the first two fields. */
struct waiter {
    struct list *queue; /* NULL to skip this one */
    unsigned events;    /* those that end the wait, or 0 for every wake-up */
    struct wait *wait;
    struct wait_entry entry;
};

/* Zero it, and set the waiters and what else is needed: the mask, and the kernel's descriptors. */
struct wait {
    struct waiter *waiters;
    size_t waiter_count;
    const sigset_t *mask; /* as for ppoll() */
    struct sleep sleep;
    enum wait_kind kind;
    struct thread *thread;
    int kernel_ready; /* what busy polling found: a count or -errno */
    bool woken;
};

/* Writes what is ready now where the program wants it, and returns how much that is. */
typedef int wait_collector(struct wait *wait);

/*
 * Waits until `collect` returns more than 0, and returns that; or 0 after `*timeout` nanoseconds,
 * or -errno as wait_on() does. It leaves the remaining time in `*timeout`.
 */
int wait_for_events(struct wait *wait, uint64_t *timeout, wait_collector *collect);

#endif
