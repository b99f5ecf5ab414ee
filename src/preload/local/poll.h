/* Replaces poll(), select() and their variants, and lets a blocking call wait for its channel. */
#ifndef PRELOAD_LOCAL_POLL_H
#define PRELOAD_LOCAL_POLL_H

#include <poll.h>
#include <signal.h>
#include <stdint.h>

/* Does ppoll(). Returns a count or -errno, and leaves the remaining nanoseconds in `*timeout`. */
int poll_within_call(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask);

void poll_after_fork(void);

#endif
