#include "preload/local/transfer.h"

#include <sys/sendfile.h>

#include "preload/local/epoll_set.h"
#include "preload/local/handover.h"
#include "preload/local/handshake.h"
#include "preload/local/poll.h"
#include "preload/local/wait.h"

#define READ_FLAGS \
    (MSG_DONTWAIT | MSG_PEEK | MSG_WAITALL | MSG_TRUNC | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC)
#define WRITE_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_WAITALL | MSG_FASTOPEN)

/* A large write goes to the kernel in parts of at least this size, with handshakes between them. */
#define WRITE_PART (256 * KIB)

static ssize_t call_kernel(const struct transfer *transfer, size_t *length)
{
    const int fd = transfer->fd;
    const int flags = transfer->flags | (transfer->cursor.done ? MSG_NOSIGNAL : 0);
    if (transfer->file) {
        off64_t position = transfer->file->start + (off64_t)transfer->cursor.done;
        return REAL(sendfile64)(fd, transfer->file->fd, &position, *length);
    }
    struct iovec pieces[TRANSFER_PIECES_MAX];
    struct msghdr rest;
    struct msghdr *message = transfer->message;
    if (!message || *length < transfer->cursor.done + transfer->cursor.left) {
        *length = transfer_describe(transfer, *length, &rest, pieces);
        message = &rest;
    }
    if (message == &rest && rest.msg_iovlen == 1)
        return transfer->direction == READING ? REAL(recv)(fd, pieces->iov_base, *length, flags)
                                              : REAL(send)(fd, pieces->iov_base, *length, flags);
    return transfer->direction == READING ? REAL(recvmsg)(fd, message, flags)
                                          : REAL(sendmsg)(fd, message, flags);
}

/* These two return 1 if the transfer goes on, 0 if it is over, or -errno. */
static int through_kernel(struct transfer *transfer)
{
    const int fd = transfer->fd;
    size_t length = transfer->cursor.left;
    descriptor_count_call(fd, transfer->direction, 1);
    const enum descriptor_kind kind = descriptor_kind(fd);
    if (transfer->direction == WRITING && kind == KIND_CANDIDATE &&
        !(transfer->flags & MSG_FASTOPEN))
        length = MIN(length, MAX(WRITE_PART, transfer->cursor.done / 2));
    const ssize_t moved = kind == KIND_CHANNEL ? 0 : call_kernel(transfer, &length);
    descriptor_count_call(fd, transfer->direction, -1);
    if (moved <= 0)
        return kind == KIND_CHANNEL ? 1 : or_errno((int)moved);
    transfer_advance(transfer, (size_t)moved);
    if (kind == KIND_CANDIDATE &&
        handshake_add_traffic(fd, (size_t)moved) >= descriptors[fd].tcp.next_attempt)
        WITH_TABLE(handshake_attempt(fd));
    return (size_t)moved == length && transfer->cursor.left &&
           (transfer->direction == WRITING || (transfer->flags & MSG_WAITALL));
}

/* As in the kernel, a call with a time-out is never restarted. */
static int wait_for_channel(const struct connection *connection, const struct transfer *transfer,
                            uint64_t *timeout)
{
    if (!*timeout)
        *timeout = connection->timeouts[transfer->direction];
    struct pollfd polled = {transfer->fd, transfer->direction == READING ? POLLIN : POLLOUT, 0};
    const int result = poll_within_call(&polled, 1, timeout, NULL);
    *timeout = MAX(*timeout, 1);
    if (result == -EINTR && *timeout == NEVER && !transfer->cursor.done && wait_may_restart()) {
        wait_forget_signals();
        return 1;
    }
    return result == 0 ? -EAGAIN : result;
}

static int through_channel(struct connection *connection, struct transfer *transfer,
                           uint64_t *timeout)
{
    const enum direction direction = transfer->direction;
    if (!transfer->cursor.done)
        pthread_testcancel();
    const bool was_inside = local_lock(&connection->locks[direction]);
    const bool is_attached = connection->fd == transfer->fd;
    int result = 1;
    if (is_attached)
        result = (direction == READING ? stream_read : stream_write)(connection, transfer);
    const size_t done = transfer->cursor.done;
    /* A call that has moved something leaves its error to the next. */
    if (done && (result == -ECONNRESET || result == -ETIMEDOUT))
        connection->error = result;
    local_unlock(&connection->locks[direction], was_inside);
    if (!is_attached)
        return 1;

    const bool may_wait = transfer_may_wait(transfer, connection);
    if (done) {
        wait_expect_answer();
        handshake_add_traffic(transfer->fd, done);
    }
    if (result == -EAGAIN && direction == WRITING && connection->full_since)
        epoll_item_wake_sleepers(connection);
    if (connection->proof)
        handshake_finish(connection);
    if (connection_is_unsettled(connection))
        connection_settle(connection);
    if (result == -EPIPE && !done && direction == WRITING && !(transfer->flags & MSG_NOSIGNAL))
        raise(SIGPIPE);
    if (result != -EAGAIN || !may_wait ||
        (done && direction == READING && !(transfer->flags & MSG_WAITALL)))
        return result;
    return wait_for_channel(connection, transfer, timeout);
}

/* Returns false if the call is none for a channel, and makes sure that libc's will do. */
static bool suits_channel(const struct transfer *transfer)
{
    const int flags = transfer->flags;
    if (transfer->direction == READING && (flags & (MSG_OOB | MSG_ERRQUEUE)))
        return false;
    const bool suits =
        transfer->direction == READING
            ? !(flags & ~READ_FLAGS) && (~flags & (MSG_PEEK | MSG_WAITALL))
            : !(flags & ~WRITE_FLAGS) && !(transfer->message && transfer->message->msg_controllen);
    if (!suits && transfer->direction == WRITING)
        WITH_TABLE(socket_stop_accelerating(transfer->fd, CONNECTION_OPTION));
    else if (!suits)
        WITH_TABLE(socket_abandon(transfer->fd, CONNECTION_OPTION));
    return suits;
}

/* The kernel's recv() would wait for bytes that come through the ring. */
static ssize_t move_nothing(const struct transfer *transfer)
{
    const struct connection *connection = connection_of(transfer->fd);
    return connection && transfer->direction == READING &&
                   (transfer_may_wait(transfer, connection) ||
                    reader_unread(&connection->reader, connection->reader.head).in_ring)
               ? 0
               : TRANSFER_DECLINED;
}

ssize_t transfer_run(struct transfer *transfer, const struct iovec *array, size_t count)
{
    /* A file, and what MSG_TRUNC discards, need no buffer. */
    const struct iovec nowhere = {transfer, count == 1 && array ? array->iov_len : 0};
    const bool only_counts = count == 1 && (transfer->file || transfer->flags & MSG_TRUNC);
    if (!suits_channel(transfer) || count > IOV_MAX ||
        iov_cursor_start(&transfer->cursor, only_counts ? &nowhere : array, count) < 0)
        return TRANSFER_DECLINED;
    if (!transfer->cursor.left)
        return move_nothing(transfer);

    const int saved_errno = errno;
    uint64_t timeout = 0;
    int result = 1;
    bool used_channel = false;
    const uint8_t closes = descriptors[transfer->fd].closes;
    wait_forget_signals();
    while (result > 0) {
        struct connection *connection = connection_of(transfer->fd);
        used_channel |= connection != NULL;
        result =
            connection ? through_channel(connection, transfer, &timeout) : through_kernel(transfer);
        /* Linux would stay with the old socket. The number may now be another's. */
        if (result > 0 && descriptors[transfer->fd].closes != closes)
            result = -EBADF;
        if (this_thread.handled && transfer->cursor.done)
            break;
    }
    if (used_channel && transfer->direction == READING && transfer->message) {
        transfer->message->msg_namelen = 0;
        transfer->message->msg_controllen = 0;
        transfer->message->msg_flags = transfer->flags & MSG_CMSG_CLOEXEC;
    }
    errno = saved_errno;
    return transfer->cursor.done ? (ssize_t)transfer->cursor.done : result;
}
