/* Reading a stream: from its queue, or by posting the caller's buffer while the call sleeps. */
#include "preload/fd/call.h"
#include "preload/memory/mappings.h"
#include "preload/sleep.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/stream.h"

/* What stream_empty_result() says, but the error stays pending. */
static int peek_empty_result(const struct socket *socket, const struct socket_status *status)
{
    if (status->stage == STAGE_LISTENING)
        return -ENOTCONN;
    if (status->peer_ended)
        return 0;
    if (socket->error)
        return socket->error;
    if (status->reading_shut)
        return 0;
    return status->stage == STAGE_IDLE ? -ENOTCONN : -EAGAIN;
}

int stream_empty_result(struct socket *socket)
{
    const struct socket_status status = socket_status(socket);
    const int result = peek_empty_result(socket, &status);
    if (result == socket->error)
        socket_clear_error(socket);
    return result;
}

static void take_queued(const struct socket *socket, struct iov_cursor *iov_cursor, size_t queued,
                        int flags)
{
    if (flags & MSG_PEEK)
        queued -= MIN(queued, iov_cursor->done);
    while (queued && iov_cursor->left) {
        const struct iovec room = iov_cursor_next(iov_cursor);
        const size_t length = MIN(room.iov_len, queued);
        if (!(flags & (MSG_PEEK | MSG_TRUNC)))
            sheaf_recv(socket->handle, room.iov_base, length);
        else if (!(flags & MSG_PEEK))
            sheaf_consume(socket->handle, length);
        else if (!(flags & MSG_TRUNC))
            stack_copy_queued(socket->handle, iov_cursor->done, room.iov_base, length);
        iov_cursor_advance(iov_cursor, length);
        queued -= length;
    }
}

static void complete_read(const struct sheaf_completion *completion, void *context)
{
    struct posted_read *posted = context;
    posted->result = completion->result;
    list_remove(&posted->node);
    file_changed(&posted->socket->file, 0);
}

/* Waits as socket_wait() does, with the next piece posted. Bytes may have come in any case. */
static int wait_posted(struct socket *socket, struct iov_cursor *iov_cursor,
                       struct io_wait *io_wait)
{
    const struct iovec room = iov_cursor_next(iov_cursor);
    struct posted_read posted = {.socket = socket, .buffer = room.iov_base};
    list_append(&socket->reads, &posted.node);
    mappings_report_changes();
    if (sheaf_post_read(socket->handle, room.iov_base, MIN(room.iov_len, POSTED_LENGTH_MAX),
                        complete_read, &posted) < 0) {
        list_remove(&posted.node);
        return socket_wait(socket, io_wait);
    }
    int error = 0;
    while (list_is_linked(&posted.node) && !error)
        error = socket_wait(socket, io_wait);
    if (list_is_linked(&posted.node))
        stack_cancel(socket->handle, room.iov_base, &posted);
    while (list_is_linked(&posted.node))
        sleep_on(&socket->file, NEVER, SLEEP_UNBROKEN);
    if (posted.result > 0)
        iov_cursor_advance(iov_cursor, (size_t)posted.result);
    return error;
}

ssize_t stream_receive(struct socket *socket, const struct iovec *array, size_t count, int flags)
{
    struct io_wait io_wait = {OPTION_RECEIVE_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    struct iov_cursor iov_cursor;
    /* What MSG_TRUNC discards needs no buffer. */
    const struct iovec nowhere = {&iov_cursor, count == 1 && array ? array->iov_len : 0};
    int error =
        iov_cursor_start(&iov_cursor, flags & MSG_TRUNC && count == 1 ? &nowhere : array, count);
    while (!error) {
        const struct socket_status status = socket_status(socket);
        if (status.stage == STAGE_LISTENING)
            return -ENOTCONN;
        take_queued(socket, &iov_cursor, status.readable, flags);
        if (iov_cursor.done ? !iov_cursor.left || !(flags & MSG_WAITALL) : status.readable > 0)
            break;
        if (peek_empty_result(socket, &status) != -EAGAIN)
            return iov_cursor.done ? (ssize_t)iov_cursor.done : stream_empty_result(socket);
        if (socket_may_sleep(socket, &io_wait) && iov_cursor.left &&
            !(flags & (MSG_PEEK | MSG_TRUNC)))
            error = wait_posted(socket, &iov_cursor, &io_wait);
        else
            error = socket_wait(socket, &io_wait);
    }
    return iov_cursor.done ? (ssize_t)iov_cursor.done : error;
}
