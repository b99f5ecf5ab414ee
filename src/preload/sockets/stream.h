/* Implements Linux's calls on a TCP socket, with the conventions of socket.h. */
#ifndef PRELOAD_SOCKETS_STREAM_H
#define PRELOAD_SOCKETS_STREAM_H

#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/socket.h"

#define POSTED_LENGTH_MAX (1024 * MIB)

int stream_listen(struct socket *socket, int fd, int backlog);
int stream_accept(struct socket *listener, struct sockaddr *address, socklen_t *length, int flags);
int stream_connect(struct socket *socket, int fd, const struct sockaddr *address, socklen_t length);

/* MSG_FASTOPEN: the handshake comes first, as on Linux when it has no cookie for the peer. */
int stream_connect_to_send(struct socket *socket, int fd, const struct msghdr *message, int flags);
int stream_shutdown(struct socket *socket, int fd, int how);

ssize_t stream_receive(struct socket *socket, const struct iovec *array, size_t count, int flags);
ssize_t stream_receive_message(struct socket *socket, struct msghdr *message, int flags);
ssize_t stream_send(struct socket *socket, const struct iovec *array, size_t count, int flags);
ssize_t stream_send_file(struct socket *socket, int in_fd, off64_t *offset, size_t length);

/*
 * A blocking call that has moved some bytes cannot start over when its socket becomes a shared one,
 * so it moves the rest there. An error is left to the next call.
 */
void stream_finish_in_kernel(const struct socket *socket, struct iov_cursor *cursor, bool sends);

/* Returns what a read gets while nothing is queued: 0, an error (only once) or -EAGAIN. */
int stream_empty_result(struct socket *socket);

/* Returns why a write must fail: an error (only once), -EPIPE, -EAGAIN if connecting, or 0. */
int stream_write_error(struct socket *socket);

/*
 * These post up to POSTED_LENGTH_MAX bytes of the program's memory to the stack, which keeps them
 * in order with the plain calls. They need no reference, since closing the socket completes them.
 * A read ends with -EINTR when urgent data arrives, and may then be posted again.
 */
int stream_post_read(struct socket *socket, struct iovec room, sheaf_completion_handler *complete,
                     void *context);
int stream_post_write(struct socket *socket, struct iovec data, sheaf_completion_handler *complete,
                      void *context);

#endif
