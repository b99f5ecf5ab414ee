/* poll() over any mix of descriptors. */
#ifndef PRELOAD_WAIT_POLL_H
#define PRELOAD_WAIT_POLL_H

#include <poll.h>
#include <signal.h>
#include <stdint.h>

/* Outside. Returns a count or -errno, and leaves in `timeout` what remains of it. */
int poll_mixed(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask);

#endif
