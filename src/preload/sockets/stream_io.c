/* Reads and writes a TCP socket, by copying or by posting the caller's buffer to the stack. */
#include <netinet/tcp.h>
#include <signal.h>
#include <unistd.h>

#include "api/sockets.h"
#include "api/stack.h"
#include "preload/memory/mappings.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/error_queue.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/stream.h"
#include "preload/sockets/urgent.h"
#include "preload/thread/drive.h"
#include "preload/wait/wait.h"

#define FILE_BLOCK_SIZE (128 * KIB)

/*
 * A blocking call that has moved some bytes cannot start over when its socket becomes a shared one,
 * so it moves the rest there. An error is left to the next call.
 */
static void finish_in_kernel(const struct socket *socket, struct iov_cursor *cursor, bool sends)
{
    const int fd = socket->file.returned_fd;
    while (cursor->done && cursor->left && fd >= 0 &&
           wait_for_kernel(fd, sends ? POLLOUT : POLLIN) == 0) {
        const struct iovec next = iov_cursor_next(cursor);
        const ssize_t count =
            sends ? REAL(send)(fd, next.iov_base, next.iov_len, MSG_DONTWAIT | MSG_NOSIGNAL)
                  : REAL(recv)(fd, next.iov_base, next.iov_len, MSG_DONTWAIT);
        if (count > 0)
            iov_cursor_advance(cursor, (size_t)count);
        else if (!count || errno != EAGAIN)
            return;
    }
}

/* ---- Reading ---- */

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
        finish_in_kernel(socket, &cursor, false);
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

/* ---- Writing ---- */

/* Like stream_write_error(), but the error stays pending. */
static int peek_write_error(struct socket *socket)
{
    const struct socket_status status = socket_status(socket);
    if (socket->error)
        return socket->error;
    if (status.stage == STAGE_CONNECTING)
        return -EAGAIN;
    return status.stage != STAGE_CONNECTED || status.writing_shut ? -EPIPE : 0;
}

int stream_write_error(struct socket *socket)
{
    const int error = peek_write_error(socket);
    socket_clear_error(socket);
    return error;
}

/* A call that has sent something leaves its error to the next. */
static ssize_t finish_send(struct socket *socket, size_t done, int error, int flags)
{
    if (done)
        return (ssize_t)done;
    if (error == socket->error)
        socket_clear_error(socket);
    if (error == -EPIPE && !(flags & MSG_NOSIGNAL))
        raise(SIGPIPE);
    return error;
}

static void set_cork(struct socket *socket, bool corked)
{
    stack_cork(socket->handle, corked);
    socket->corked = corked;
}

/* Returns 0 once everything is queued. Several buffers share segments. */
static int queue(struct socket *socket, struct iov_cursor *cursor, int flags)
{
    const size_t done = cursor->done;
    const bool corks = flags & MSG_MORE || socket_option(socket, OPTION_CORK);
    const bool gathers = corks || socket->corked || flags & MSG_OOB ||
                         iov_cursor_next(cursor).iov_len < cursor->left;
    ptrdiff_t sent = 0;
    if (gathers) {
        stack_hold_output(process_stack);
        set_cork(socket, corks);
    }
    while (cursor->left && sent >= 0) {
        const struct iovec next = iov_cursor_next(cursor);
        sent = sheaf_send(socket->handle, next.iov_base, next.iov_len);
        if (sent > 0)
            iov_cursor_advance(cursor, (size_t)sent);
    }
    if (flags & MSG_OOB && cursor->done > done)
        stack_mark_urgent(socket->handle);
    if (gathers)
        stack_release_output(process_stack);
    return (int)MIN(sent, 0);
}

ssize_t stream_send(struct socket *socket, const struct iovec *array, size_t count, int flags)
{
    struct io_wait io_wait = {OPTION_SEND_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    struct iov_cursor cursor;
    int error = iov_cursor_start(&cursor, array, count);
    while (!error) {
        error = peek_write_error(socket);
        if (!error && cursor.left)
            error = queue(socket, &cursor, flags);
        if (error != -EAGAIN)
            break;
        error = socket_wait(socket, &io_wait);
    }
    if (error == -ERESTART)
        finish_in_kernel(socket, &cursor, true);
    return error_queue_count_send(socket, finish_send(socket, cursor.done, error, flags), flags);
}

int stream_post_write(struct socket *socket, struct iovec data, sheaf_completion_handler *complete,
                      void *context)
{
    mappings_report_changes();
    set_cork(socket, socket_option(socket, OPTION_CORK));
    return sheaf_post_write(socket->handle, data.iov_base, MIN(data.iov_len, POSTED_LENGTH_MAX),
                            complete, context);
}

/* Queues one block, or the part that fits: the rest is read again later. Returns 0 at EOF. */
static ssize_t queue_block(struct socket *socket, int in_fd, off64_t position, size_t length)
{
    static uint8_t block[FILE_BLOCK_SIZE];
    int error = peek_write_error(socket);
    if (error || !stack_is_writable(socket->handle))
        return error ? error : -EAGAIN;
    const ssize_t got = REAL(pread64)(in_fd, block, MIN(length, sizeof block), position);
    if (got <= 0)
        return got < 0 ? -errno : 0;
    const struct iovec piece = {block, (size_t)got};
    struct iov_cursor cursor = {.piece = &piece, .left = piece.iov_len};
    error = queue(socket, &cursor, 0);
    return cursor.done ? (ssize_t)cursor.done : error;
}

ssize_t stream_send_file(struct socket *socket, int in_fd, off64_t *offset, size_t length)
{
    struct io_wait io_wait = {.timeout = OPTION_SEND_TIMEOUT};
    const off64_t start = offset ? *offset : lseek64(in_fd, 0, SEEK_CUR);
    if (start < 0)
        return !offset && errno == EBADF ? -EBADF : -EINVAL;
    size_t done = 0;
    int error = 0;
    length = MIN(length, TRANSFER_MAX);
    while (done < length && !error) {
        const ssize_t sent = queue_block(socket, in_fd, start + (off64_t)done, length - done);
        if (!sent)
            break;
        if (sent > 0)
            done += (size_t)sent;
        else
            error = sent == -EAGAIN ? socket_wait(socket, &io_wait) : (int)sent;
    }
    if (offset)
        *offset += (off64_t)done;
    else
        lseek64(in_fd, start + (off64_t)done, SEEK_SET);
    return finish_send(socket, done, error, 0);
}
