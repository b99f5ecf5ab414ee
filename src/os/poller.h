/* Waits for descriptors with epoll, and calls a function for each that is ready. */
#ifndef OS_POLLER_H
#define OS_POLLER_H

#include <stdint.h>

#include "base/list.h"

enum poller_event {
    POLLER_READABLE = 0x1,
    POLLER_WRITABLE = 0x2,
    POLLER_FAILED = 0x4,      /* an error or a hang-up; it is always reported */
    POLLER_HALF_CLOSED = 0x8, /* a socket's peer will send no more */
    POLLER_URGENT = 0x10,     /* a socket has urgent data */
    POLLER_EDGE = 0x100,      /* edge-triggered: only changes are reported */
};

struct poller;

/* Zero it and set `ready`, which may change or remove any watch, or is NULL to only end a wait. */
struct poller_watch {
    void (*ready)(struct poller_watch *watch, unsigned events);
    int fd;
    unsigned events;       /* 0 while it is not watched */
    struct list_node node; /* among the watches of a subpoller */
};

int poller_new(struct poller **poller);

/*
 * A subpoller only sets and removes watches, which its `runner` waits for. NULL without memory.
 * poller_move() gives them all to another runner, or none; neither runner may be dispatching.
 */
struct poller *poller_new_sub(struct poller *runner);
int poller_move(struct poller *subpoller, struct poller *runner);

/* Accepts NULL. */
void poller_free(struct poller *poller);
int poller_fd(const struct poller *poller);

/* Starts, changes or (with no events) ends a watch. */
int poller_set(struct poller *poller, struct poller_watch *watch, int fd, unsigned events);

/* Ends a watch, as must be done before its descriptor is closed. It may be unwatched. */
void poller_remove(struct poller *poller, struct poller_watch *watch);

/*
 * Waits up to `timeout` nanoseconds (or NEVER) and runs the ready watches, which must not wait in
 * turn. Returns how many ran, or -EINTR after a signal.
 */
int poller_wait(struct poller *poller, uint64_t timeout);

/*
 * The two halves of a wait, for a caller that must read the clock between them. `deadline` is a
 * time of sheaf_now(), or 0 for no wait.
 */
int poller_collect(struct poller *poller, uint64_t deadline);
int poller_dispatch(struct poller *poller);

/* For a caller that waits on poller_fd() itself: makes that readable by `deadline`. */
void poller_wake_by(struct poller *poller, uint64_t deadline);

#endif
