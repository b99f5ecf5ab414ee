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

/* ---- Control messages, or ancillary data (cmsg.c) ---- */

/* What a datagram's control messages ask for. */
struct send_controls {
    struct sheaf_address source;
    size_t segment_size;
};

/* Changes only the fields that the message names. Returns 0 or -EINVAL. */
int cmsg_read(const struct msghdr *message, struct send_controls *controls);

/* Whether SCM_RIGHTS names one of Sheaf's sockets. This one needs no lock. */
bool cmsg_passes_socket(const struct msghdr *message);

/* Writes the control messages that the socket's options ask for, and sets msg_controllen. */
void cmsg_write(const struct socket *socket, struct msghdr *message,
                const struct datagram_info *envelope);

#endif
