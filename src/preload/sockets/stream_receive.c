/* Reading a stream: from its queue, or by posting the caller's buffer while the call sleeps. */
#include "preload/call.h"
#include "preload/mappings.h"
#include "preload/sleep.h"
#include "preload/sockets/pieces.h"
#include "preload/sockets/stream.h"

/* What stream_empty_result() says, but the error stays pending. */
static int foresee_empty_result(const struct socket *socket, const struct socket_status *status)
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
    const int result = foresee_empty_result(socket, &status);
    if (result == socket->error)
        socket_clear_error(socket);
    return result;
}

static void take_queued(const struct socket *socket, struct pieces *pieces, size_t queued,
                        int flags)
{
    if (flags & MSG_PEEK)
        queued -= MIN(queued, pieces->done);
    while (queued && pieces->left) {
        const struct iovec room = pieces_next(pieces);
        const size_t length = MIN(room.iov_len, queued);
        if (!(flags & (MSG_PEEK | MSG_TRUNC)))
            sheaf_recv(socket->handle, room.iov_base, length);
        else if (!(flags & MSG_PEEK))
            sheaf_consume(socket->handle, length);
        else if (!(flags & MSG_TRUNC))
            stack_copy_queued(socket->handle, pieces->done, room.iov_base, length);
        pieces_advance(pieces, length);
        queued -= length;
    }
}

static void complete_read(const struct sheaf_completion *completion, void *context)
{
    struct posted_read *posted = context;
    posted->result = completion->result;
    list_remove(&posted->node);
    object_changed(&posted->socket->object, 0);
}

/* Waits as socket_wait() does, with the next piece posted. Bytes may have come in any case. */
static int wait_posted(struct socket *socket, struct pieces *pieces, struct patience *patience)
{
    const struct iovec room = pieces_next(pieces);
    struct posted_read posted = {.socket = socket, .buffer = room.iov_base};
    list_append(&socket->reads, &posted.node);
    mappings_review();
    if (sheaf_post_read(socket->handle, room.iov_base, MIN(room.iov_len, POSTED_LENGTH_MAX),
                        complete_read, &posted) < 0) {
        list_remove(&posted.node);
        return socket_wait(socket, patience);
    }
    int error = 0;
    while (list_is_linked(&posted.node) && !error)
        error = socket_wait(socket, patience);
    if (list_is_linked(&posted.node))
        stack_cancel(socket->handle, room.iov_base, &posted);
    while (list_is_linked(&posted.node))
        sleep_on(&socket->object, NEVER, SLEEP_UNBROKEN);
    if (posted.result > 0)
        pieces_advance(pieces, (size_t)posted.result);
    return error;
}

ssize_t stream_receive(struct socket *socket, const struct iovec *array, size_t count, int flags)
{
    struct patience patience = {OPTION_RECEIVE_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    struct pieces pieces;
    /* What MSG_TRUNC discards needs no buffer. */
    const struct iovec nowhere = {&pieces, count == 1 && array ? array->iov_len : 0};
    int error = pieces_start(&pieces, flags & MSG_TRUNC && count == 1 ? &nowhere : array, count);
    while (!error) {
        const struct socket_status status = socket_status(socket);
        if (status.stage == STAGE_LISTENING)
            return -ENOTCONN;
        take_queued(socket, &pieces, status.readable, flags);
        if (pieces.done ? !pieces.left || !(flags & MSG_WAITALL) : status.readable > 0)
            break;
        if (foresee_empty_result(socket, &status) != -EAGAIN)
            return pieces.done ? (ssize_t)pieces.done : stream_empty_result(socket);
        if (socket_may_sleep(socket, &patience) && pieces.left && !(flags & (MSG_PEEK | MSG_TRUNC)))
            error = wait_posted(socket, &pieces, &patience);
        else
            error = socket_wait(socket, &patience);
    }
    return pieces.done ? (ssize_t)pieces.done : error;
}
