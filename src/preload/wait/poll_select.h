/*
 * Replaces poll(), select() and their variants. They go to libc unless a descriptor is Sheaf's, or
 * may move to Sheaf during the call.
 */
#ifndef PRELOAD_WAIT_POLL_SELECT_H
#define PRELOAD_WAIT_POLL_SELECT_H

#include <stdint.h>

#include "preload/wait/wait.h"

/*
 * Call it outside. It waits for `events` of any descriptor, for up to `*timeout` nanoseconds, and
 * leaves the remaining time there. Returns 0, -EAGAIN after that time, or -EINTR. Without a
 * time-out it honours SA_RESTART, as a call that blocks on a socket does.
 */
int poll_one(int fd, short events, uint64_t *timeout);

#endif
