/* Reads from a TCP socket: from its queue, or by posting the caller's buffer while it sleeps. */
#include "preload/memory/mappings.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/stream.h"
#include "preload/wait/wait.h"

/* Like stream_empty_result(), but the error stays pending. */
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

static void take_queued(const struct socket *socket, struct iov_cursor *cursor, size_t queued,
                        int flags)
{
    if (flags & MSG_PEEK)
        queued -= MIN(queued, cursor->done);
    while (queued && cursor->left) {
        const struct iovec room = iov_cursor_next(cursor);
        const size_t length = MIN(room.iov_len, queued);
        if (!(flags & (MSG_PEEK | MSG_TRUNC)))
            sheaf_recv(socket->handle, room.iov_base, length);
        else if (!(flags & MSG_PEEK))
            sheaf_consume(socket->handle, length);
        else if (!(flags & MSG_TRUNC))
            stack_copy_queued(socket->handle, cursor->done, room.iov_base, length);
        iov_cursor_advance(cursor, length);
        queued -= length;
    }
}

int stream_post_read(struct socket *socket, struct iovec room, sheaf_completion_handler *complete,
                     void *context)
{
    mappings_report_changes();
    return sheaf_post_read(socket->handle, room.iov_base, MIN(room.iov_len, POSTED_LENGTH_MAX),
                           complete, context);
}

static void complete_read(const struct sheaf_completion *completion, void *context)
{
    struct posted_read *posted = context;
    posted->result = completion->result;
    list_remove(&posted->node);
    file_wake(&posted->socket->file, 0);
}

/* Waits as socket_wait() does, with the next buffer posted. Bytes may arrive even if it fails. */
static int wait_posted(struct socket *socket, struct iov_cursor *cursor, struct io_wait *io_wait)
{
    const struct iovec room = iov_cursor_next(cursor);
    struct posted_read posted = {.socket = socket, .buffer = room.iov_base};
    list_append(&socket->reads, &posted.node);
    if (stream_post_read(socket, room, complete_read, &posted) < 0) {
        list_remove(&posted.node);
        return socket_wait(socket, io_wait);
    }
    int error = 0;
    while (list_is_linked(&posted.node) && !error)
        error = socket_wait(socket, io_wait);
    if (list_is_linked(&posted.node))
        stack_cancel(socket->handle, room.iov_base, &posted);
    while (list_is_linked(&posted.node))
        wait_on(&socket->file.wait_queue, NEVER, WAIT_UNINTERRUPTIBLE);
    if (posted.result > 0)
        iov_cursor_advance(cursor, (size_t)posted.result);
    return error;
}

ssize_t stream_receive(struct socket *socket, const struct iovec *array, size_t count, int flags)
{
    struct io_wait io_wait = {OPTION_RECEIVE_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    struct iov_cursor cursor;
    /* What MSG_TRUNC discards needs no buffer. */
    const struct iovec nowhere = {&cursor, count == 1 && array ? array->iov_len : 0};
    int error =
        iov_cursor_start(&cursor, flags & MSG_TRUNC && count == 1 ? &nowhere : array, count);
    while (!error) {
        const struct socket_status status = socket_status(socket);
        if (status.stage == STAGE_LISTENING)
            return -ENOTCONN;
        take_queued(socket, &cursor, status.readable, flags);
        if (cursor.done ? !cursor.left || !(flags & MSG_WAITALL) : status.readable > 0)
            break;
        if (peek_empty_result(socket, &status) != -EAGAIN)
            return cursor.done ? (ssize_t)cursor.done : stream_empty_result(socket);
        if (socket_may_sleep(socket, &io_wait) && cursor.left && !(flags & (MSG_PEEK | MSG_TRUNC)))
            error = wait_posted(socket, &cursor, &io_wait);
        else
            error = socket_wait(socket, &io_wait);
    }
    return cursor.done ? (ssize_t)cursor.done : error;
}
