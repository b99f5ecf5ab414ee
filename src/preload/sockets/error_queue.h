/*
 * Implements MSG_ERRQUEUE: ICMP and local errors and times of sending, which the stack queues, and
 * the completions of MSG_ZEROCOPY. Such a send is copied, and so completes at once.
 */
#ifndef PRELOAD_SOCKETS_ERROR_QUEUE_H
#define PRELOAD_SOCKETS_ERROR_QUEUE_H

#include "preload/sockets/socket.h"

bool error_queue_is_empty(const struct socket *socket);

/* Never waits. It returns -EAGAIN if Sheaf's side has no entry. */
ssize_t error_queue_receive(struct socket *socket, struct msghdr *message);

/* Takes and returns the result of a send with these flags. */
static inline ssize_t error_queue_count_send(struct socket *socket, ssize_t result, int flags)
{
    if (flags & MSG_ZEROCOPY && result > 0 && socket_option(socket, OPTION_ZERO_COPY)) {
        socket->zero_copy_sends++;
        file_wake(&socket->file, POLLERR);
    }
    return result;
}

#endif
