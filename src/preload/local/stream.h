/* Moves a call's bytes through a channel, or through the kernel in its turn, without waiting. */
#ifndef PRELOAD_LOCAL_STREAM_H
#define PRELOAD_LOCAL_STREAM_H

#include "preload/local/connection.h"
#include "preload/sockets/iov_cursor.h"

#define TRANSFER_PIECES_MAX 64

/* One call of the program's. */
struct transfer {
    int fd;
    enum direction direction;
    int flags;
    struct iov_cursor cursor;
    struct msghdr *message; /* the program's, if it has one */
    const struct transfer_file {
        int fd;
        off64_t start;
    } * file; /* for sendfile(), and then the cursor only counts */
};

static inline bool transfer_may_wait(const struct transfer *transfer,
                                     const struct connection *connection)
{
    return !connection->nonblocking && !(transfer->flags & MSG_DONTWAIT);
}

/* Describes the next bytes, up to `limit` of them, and returns how many those are. */
size_t transfer_describe(const struct transfer *transfer, size_t limit, struct msghdr *message,
                         struct iovec pieces[TRANSFER_PIECES_MAX]);
void transfer_advance(struct transfer *transfer, size_t length);

/*
 * These need the connection's lock for their direction. They return 0 if the transfer is complete
 * or its source has ended, and else -EAGAIN or the socket's error. Bytes may move in either case.
 */
int stream_read(struct connection *connection, struct transfer *transfer);
int stream_write(struct connection *connection, struct transfer *transfer);

/* Sends the ring's unread bytes through the kernel if the reader has asked, and refuses from now.
 */
void stream_answer_resend(struct connection *connection);

#endif
