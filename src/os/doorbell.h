/*
 * A doorbell is an eventfd with which one process wakes another. Neither can use it to block the
 * other.
 *
 * A write to a shared eventfd can be made to block: the peer fills the counter and clears
 * O_NONBLOCK. A read can refuse to wait, whatever the flags. So the bell is a semaphore that starts
 * nearly full, its maker rings by taking one from it, and the peer sees an edge of writability.
 */
#ifndef OS_DOORBELL_H
#define OS_DOORBELL_H

#include <stdbool.h>

#include "os/poller.h"

#define DOORBELL_EVENTS (POLLER_WRITABLE | POLLER_EDGE)

/* A descriptor, or a negated errno. */
int doorbell_new(void);

/* Only for a bell from doorbell_new(). */
void doorbell_ring(int fd);

/* Whether a peer's descriptor has an anonymous inode as `own` has, and so is no file or pipe. */
bool doorbell_is_anonymous(int fd, int own);

/* Whether it is anonymous, and can also be rung. */
bool doorbell_is_plausible(int fd, int own);

#endif
