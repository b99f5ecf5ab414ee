/* Reads a TCP socket, by copying or by posting the caller's buffer to the stack. */
#include <netinet/tcp.h>

#include "preload/memory/mappings.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/error_queue.h"
#include "preload/sockets/stream.h"
#include "preload/sockets/urgent.h"
#include "preload/wait/wait.h"

/* Like stream_empty_result(), but the error stays pending. */
static int peek_empty_result(const struct socket *socket, const struct socket_status *status)
{
    if (status->stage == STAGE_LISTENING)
        return -ENOTCONN;
    if (status->peer_ended || socket->error == -EPIPE)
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

/* A peek starts at `*offset`, and moves that on. */
static void take_queued(const struct socket *socket, struct iov_cursor *cursor, size_t length,
                        size_t *offset, int flags)
{
    while (length && cursor->left) {
        const struct iovec room = iov_cursor_next(cursor);
        const size_t part = MIN(room.iov_len, length);
        if (!(flags & (MSG_PEEK | MSG_TRUNC)))
            sheaf_recv(socket->handle, room.iov_base, part);
        else if (!(flags & MSG_PEEK))
            sheaf_consume(socket->handle, part);
        else if (!(flags & MSG_TRUNC))
            stack_copy_queued(socket->handle, *offset, room.iov_base, part);
        iov_cursor_advance(cursor, part);
        *offset += flags & MSG_PEEK ? part : 0;
        length -= part;
    }
}

/* Returns true if the read has reached the urgent mark, where it must end. */
static bool take_up_to_mark(struct socket *socket, struct iov_cursor *cursor, size_t *offset,
                            int flags)
{
    if (!cursor->left)
        return false;
    const size_t limit = urgent_limit_read(socket, offset, !cursor->done, flags);
    const size_t queued = stack_status(socket->handle).readable;
    const size_t length = MIN(queued - MIN(*offset, queued), limit);
    take_queued(socket, cursor, length, offset, flags);
    return length == limit;
}

int stream_post_read(struct socket *socket, struct iovec room, sheaf_completion_handler *complete,
                     void *context)
{
    const size_t limit = urgent_limit_read(socket, &(size_t){0}, true, 0);
    mappings_report_changes();
    return sheaf_post_read(socket->handle, room.iov_base,
                           MIN(room.iov_len, MIN(limit, POSTED_LENGTH_MAX)), complete, context);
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

/* How many bytes a read of `length` waits for. */
static size_t wanted_length(const struct socket *socket, size_t length, int flags)
{
    if (flags & MSG_WAITALL)
        return length;
    return MIN(length, socket->options.changes_receiving
                           ? (size_t)socket_option(socket, OPTION_LOW_WATER)
                           : 1);
}

/* A handler of SIGURG gets to take the urgent byte before a read skips it. */
static int yield_to_handler(const struct socket *socket)
{
    if (!this_thread.deferred || !urgent_is_at_mark(socket))
        return 0;
    return this_thread.forbids_restart && !socket->nonblocking ? -EINTR : -ERESTART;
}

ssize_t stream_receive(struct socket *socket, const struct iovec *array, size_t count, int flags)
{
    struct io_wait io_wait = {OPTION_RECEIVE_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    struct iov_cursor cursor;
    /* What MSG_TRUNC discards needs no buffer. */
    const struct iovec nowhere = {&cursor, count == 1 && array ? array->iov_len : 0};
    int error =
        iov_cursor_start(&cursor, flags & MSG_TRUNC && count == 1 ? &nowhere : array, count);
    const size_t wanted = wanted_length(socket, cursor.left, flags);
    size_t offset = socket_peek_offset(socket, flags);
    while (!error) {
        const struct socket_status status = socket_status(socket);
        if (status.stage == STAGE_LISTENING)
            return -ENOTCONN;
        if (!status.may_have_mark)
            take_queued(socket, &cursor, status.readable - MIN(offset, status.readable), &offset,
                        flags);
        else if ((!cursor.done && (error = yield_to_handler(socket))) ||
                 take_up_to_mark(socket, &cursor, &offset, flags))
            break;
        if (wanted ? cursor.done >= wanted : status.readable > 0)
            break;
        if (peek_empty_result(socket, &status) != -EAGAIN) {
            error = cursor.done ? 0 : stream_empty_result(socket);
            break;
        }
        if (socket_may_sleep(socket, &io_wait) && cursor.left && !(flags & (MSG_PEEK | MSG_TRUNC)))
            error = wait_posted(socket, &cursor, &io_wait);
        else
            error = socket_wait(socket, &io_wait);
    }
    if (error == -ERESTART && (flags & (MSG_WAITALL | MSG_PEEK | MSG_TRUNC)) == MSG_WAITALL)
        stream_finish_in_kernel(socket, &cursor, false);
    socket_move_peek_offset(socket, flags, cursor.done);
    return cursor.done ? (ssize_t)cursor.done : error;
}

static void put_controls(struct socket *socket, const struct cmsg_writer *writer, bool got_data)
{
    const struct socket_status status = socket_status(socket);
    struct tcp_details details;
    stack_tcp_details(socket->handle, &details);
    if (got_data)
        cmsg_put_timestamps(writer, socket, details.last_data_at, false);
    /* Linux counts the FIN too. */
    const int queued = (int)MIN(status.readable + status.peer_ended, INT32_MAX);
    if (socket_option(socket, OPTION_QUEUE_LENGTH))
        cmsg_put(writer, IPPROTO_TCP, TCP_CM_INQ, &queued, sizeof queued);
}

ssize_t stream_receive_message(struct socket *socket, struct msghdr *message, int flags)
{
    if (flags & MSG_ERRQUEUE)
        return error_queue_receive(socket, message);
    int result_flags = 0;
    const ssize_t result =
        flags & MSG_OOB ? urgent_receive(socket, message, flags, &result_flags)
                        : stream_receive(socket, message->msg_iov, message->msg_iovlen, flags);
    if (result < 0)
        return result;
    const struct cmsg_writer writer = cmsg_begin(message);
    socket_clear_message(message);
    message->msg_flags = result_flags;
    if (socket->options.changes_receiving)
        put_controls(socket, &writer, result > 0 && !result_flags);
    return result;
}
