/* Implements TCP's urgent data (MSG_OOB) for readers. The urgent byte lies in the stream, at the
 * mark. */
#ifndef PRELOAD_SOCKETS_URGENT_H
#define PRELOAD_SOCKETS_URGENT_H

#include "preload/sockets/socket.h"

/* recv() with MSG_OOB. It sets `*result_flags` if there is a byte. */
ssize_t urgent_receive(struct socket *socket, const struct msghdr *message, int flags,
                       int *result_flags);

/*
 * Readies a read that starts `*offset` bytes into the queue, and has got nothing yet if `is_first`.
 * Such a read skips an urgent byte that is out of band: it consumes it, or with MSG_PEEK adds to
 * `*offset`. Returns how many bytes the read may take before it must end, or SIZE_MAX.
 */
size_t urgent_limit_read(struct socket *socket, size_t *offset, bool is_first, int flags);

/* Whether the next byte to read is the urgent one (SIOCATMARK). */
bool urgent_is_at_mark(const struct socket *socket);

/* Returns how many of the `queued` bytes FIONREAD counts. */
size_t urgent_count_readable(const struct socket *socket, size_t queued);

/* Whether recv() with MSG_OOB would get a byte, but for SO_OOBINLINE (POLLPRI). */
bool urgent_is_pending(const struct socket *socket);

#endif
