/*
 * Takes a socket over from the kernel once an address shows that it is Sheaf's. Call these outside,
 * on any descriptor of the kernel's. Each returns 0 if it stays the kernel's, 1 if it is Sheaf's
 * now, or a negated errno for the call to fail with.
 */
#ifndef PRELOAD_SOCKETS_ADOPT_H
#define PRELOAD_SOCKETS_ADOPT_H

#include <sys/socket.h>

/* These two also do the bind() or listen(). */
int adopt_by_binding(int fd, const struct sockaddr *address, socklen_t length);
int adopt_by_listening(int fd, int backlog);

/* After these two, the caller still makes the call on the socket. */
int adopt_to_connect(int fd, const struct sockaddr *address, socklen_t length);
int adopt_to_send(int fd, const struct sockaddr *address, socklen_t length, int flags);

#endif
