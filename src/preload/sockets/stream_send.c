/* Writing to a stream, from memory or from a file. */
#include <signal.h>
#include <unistd.h>

#include "preload/call.h"
#include "preload/sockets/pieces.h"
#include "preload/sockets/stream.h"
#include "stack/unpublished.h"

#define FILE_BLOCK_SIZE (128 * KIB)

/* What stream_write_obstacle() says, but the error stays pending. */
static int foresee_obstacle(struct socket *socket)
{
    const struct socket_status status = socket_status(socket);
    if (socket->error)
        return socket->error;
    if (status.stage == STAGE_CONNECTING)
        return -EAGAIN;
    return status.stage != STAGE_CONNECTED || status.writing_shut ? -EPIPE : 0;
}

int stream_write_obstacle(struct socket *socket)
{
    const int obstacle = foresee_obstacle(socket);
    socket_clear_error(socket);
    return obstacle;
}

/* A call that has sent something leaves its error to the next. */
static ssize_t conclude(struct socket *socket, size_t done, int error, int flags)
{
    if (done)
        return (ssize_t)done;
    if (error == socket->error)
        socket_clear_error(socket);
    if (error == -EPIPE && !(flags & MSG_NOSIGNAL))
        raise(SIGPIPE);
    return error;
}

/* Returns 0 once all is queued. Several pieces leave together. */
static int queue(struct socket *socket, struct pieces *pieces, bool more)
{
    const bool corks = more || socket_option(socket, OPTION_CORK);
    const bool gathers = corks || socket->corked || pieces_next(pieces).iov_len < pieces->left;
    ptrdiff_t sent = 0;
    if (gathers) {
        stack_hold_output(socket->stack);
        stack_cork(socket->handle, corks);
        socket->corked = corks;
    }
    while (pieces->left && sent >= 0) {
        const struct iovec next = pieces_next(pieces);
        sent = sheaf_send(socket->handle, next.iov_base, next.iov_len);
        if (sent > 0)
            pieces_advance(pieces, (size_t)sent);
    }
    if (gathers)
        stack_release_output(socket->stack);
    return (int)MIN(sent, 0);
}

ssize_t stream_send(struct socket *socket, const struct iovec *array, size_t count, int flags)
{
    struct patience patience = {OPTION_SEND_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    struct pieces pieces;
    int error = pieces_start(&pieces, array, count);
    while (!error) {
        error = foresee_obstacle(socket);
        if (!error && pieces.left)
            error = queue(socket, &pieces, flags & MSG_MORE);
        if (error != -EAGAIN)
            break;
        error = socket_wait(socket, &patience);
    }
    return conclude(socket, pieces.done, error, flags);
}

/* Queues one block, or the part that fits; the rest is read again later. 0 at the file's end. */
static ssize_t queue_block(struct socket *socket, int file, off64_t position, size_t length)
{
    static uint8_t block[FILE_BLOCK_SIZE];
    const int obstacle = foresee_obstacle(socket);
    if (obstacle || !stack_is_writable(socket->handle))
        return obstacle ? obstacle : -EAGAIN;
    const ssize_t got = REAL(pread64)(file, block, MIN(length, sizeof block), position);
    if (got <= 0)
        return got < 0 ? -errno : 0;
    const struct iovec piece = {block, (size_t)got};
    struct pieces pieces = {.piece = &piece, .left = piece.iov_len};
    const int error = queue(socket, &pieces, false);
    return pieces.done ? (ssize_t)pieces.done : error;
}

ssize_t stream_send_file(struct socket *socket, int file, off64_t *offset, size_t length)
{
    struct patience patience = {.timeout = OPTION_SEND_TIMEOUT};
    const off64_t start = offset ? *offset : lseek64(file, 0, SEEK_CUR);
    if (start < 0)
        return !offset && errno == EBADF ? -EBADF : -EINVAL;
    size_t done = 0;
    int error = 0;
    length = MIN(length, TRANSFER_MAX);
    while (done < length && !error) {
        const ssize_t sent = queue_block(socket, file, start + (off64_t)done, length - done);
        if (!sent)
            break;
        if (sent > 0)
            done += (size_t)sent;
        else
            error = sent == -EAGAIN ? socket_wait(socket, &patience) : (int)sent;
    }
    if (offset)
        *offset += (off64_t)done;
    else
        lseek64(file, start + (off64_t)done, SEEK_SET);
    return conclude(socket, done, error, 0);
}
