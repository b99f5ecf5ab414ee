/* Replaces poll() and ppoll(). A call without any of Sheaf's descriptors goes to the kernel. */
#ifndef PRELOAD_WAIT_POLL_H
#define PRELOAD_WAIT_POLL_H

#include <poll.h>
#include <signal.h>
#include <stdint.h>

/* Polls any mix of descriptors, from outside. Returns a count or -errno, and updates `timeout`. */
int poll_mixed(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask);

#endif
