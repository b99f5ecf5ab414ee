/* Writes a TCP socket, by copying or by posting the caller's buffer to the stack. */
#include <signal.h>
#include <unistd.h>

#include "api/stack.h"
#include "preload/memory/mappings.h"
#include "preload/sockets/error_queue.h"
#include "preload/sockets/stream.h"
#include "preload/thread/drive.h"
#include "preload/wait/wait.h"

#define FILE_BLOCK_SIZE (128 * KIB)

void stream_finish_in_kernel(const struct socket *socket, struct iov_cursor *cursor, bool sends)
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
        stream_finish_in_kernel(socket, &cursor, true);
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
