/*
 * A socket is the kernel's until an address shows that it is ours. These are called without the
 * lock, on any descriptor of the kernel's. Each returns 0 if it stays so, 1 if it is Sheaf's now,
 * or a negated errno for the call to fail with.
 */
#ifndef PRELOAD_SOCKETS_ADOPT_H
#define PRELOAD_SOCKETS_ADOPT_H

#include <sys/socket.h>

/* These two do the whole call. */
int adopt_by_binding(int fd, const struct sockaddr *address, socklen_t length);
int adopt_by_listening(int fd, int backlog);

/* These leave the call to be made on the socket. */
int adopt_to_connect(int fd, const struct sockaddr *address, socklen_t length);
int adopt_to_send(int fd, const struct sockaddr *address, socklen_t length, int flags);

#endif
