/*
 * Moves the datagrams of a shared socket. They arrive on the socket itself (message.h). One is
 * sent by a request, so that its errors are known at once, unless one like it has just been
 * accepted (sent_cache.h); then it is written to the socket. Call these outside. They return counts
 * or negated errnos.
 */
#ifndef PRELOAD_SHARED_DATAGRAM_H
#define PRELOAD_SHARED_DATAGRAM_H

#include <sys/socket.h>

ssize_t shared_datagram_receive(int fd, struct msghdr *message, int flags);
ssize_t shared_datagram_send(int fd, const struct msghdr *message, int flags);
int shared_datagram_take_error(int fd);

/* Returns the length of the datagram that the next receive will get, or 0. */
int shared_datagram_next_length(int fd);

/* These have the stack's process make the call. They also serve a stream's unusual flags. */
ssize_t shared_send_by_request(int fd, const struct msghdr *message, int flags);
ssize_t shared_receive_by_request(int fd, struct msghdr *message, int flags);

#endif
