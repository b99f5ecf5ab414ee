/* The calls on a TCP socket. They mean what Linux's do, and follow socket.h's conventions. */
#ifndef PRELOAD_SOCKETS_STREAM_H
#define PRELOAD_SOCKETS_STREAM_H

#include "preload/sockets/socket.h"

#define POSTED_LENGTH_MAX (1024 * MIB)

int stream_listen(struct socket *socket, int fd, int backlog);
int stream_accept(struct socket *listener, struct sockaddr *address, socklen_t *length, int flags);
int stream_connect(struct socket *socket, int fd, const struct sockaddr *address, socklen_t length);
int stream_shutdown(struct socket *socket, int fd, int how);

ssize_t stream_receive(struct socket *socket, const struct iovec *iov_cursor, size_t count,
                       int flags);
ssize_t stream_send(struct socket *socket, const struct iovec *iov_cursor, size_t count, int flags);
ssize_t stream_send_file(struct socket *socket, int in_fd, off64_t *offset, size_t length);

#endif
