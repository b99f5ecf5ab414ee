/*
 * Implements Linux's calls on a UDP socket, with the conventions of socket.h. A socket on the
 * wildcard address is also the kernel's socket on the same port, until it is connected.
 */
#ifndef PRELOAD_SOCKETS_DATAGRAM_H
#define PRELOAD_SOCKETS_DATAGRAM_H

#include "preload/sockets/socket.h"

int datagram_connect(struct socket *socket, int fd, const struct sockaddr *address,
                     socklen_t length);
ssize_t datagram_send(struct socket *socket, int fd, const struct msghdr *message, int flags);

ssize_t datagram_receive(struct socket *socket, struct msghdr *message, int flags);

/*
 * These two are for AIO and may run in a handler: they neither drive the stack nor sleep. After
 * -EAGAIN the socket's wait queue will be woken. A send goes to the connected peer.
 */
ssize_t datagram_try_send(struct socket *socket, const struct msghdr *message);
ssize_t datagram_try_receive(struct socket *socket, struct msghdr *message);

/* Returns the length of the datagram that the next receive will get, or 0. */
int datagram_next_length(struct socket *socket);

/* Sends the datagram that UDP_CORK or MSG_MORE has held back, if any. */
void datagram_uncork(struct socket *socket);

/* Has a socket on the wildcard address receive from the kernel, unless it does. */
int datagram_watch_kernel(struct socket *socket, int fd);

#endif
