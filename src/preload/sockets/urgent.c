#include "preload/sockets/urgent.h"

#include "preload/sockets/iov_cursor.h"
#include "preload/thread/drive.h"

static bool is_inline(const struct socket *socket)
{
    return socket_option(socket, OPTION_URGENT_INLINE);
}

ssize_t urgent_receive(struct socket *socket, const struct msghdr *message, int flags,
                       int *result_flags)
{
    struct urgent_mark mark;
    struct iov_cursor cursor;
    const int error = iov_cursor_start(&cursor, message->msg_iov, message->msg_iovlen);
    drive_stack();
    const struct socket_status status = socket_status(socket);
    if (error || status.stage == STAGE_LISTENING)
        return error ? error : -ENOTCONN;
    const bool was_reset = status.stage == STAGE_CLOSED && !status.peer_ended;
    const bool takes = !(flags & MSG_PEEK) && !was_reset;
    if (is_inline(socket) || !stack_urgent_mark(socket->handle, takes, &mark) || mark.was_taken)
        return -EINVAL;
    if (was_reset)
        return -ENOTCONN;
    if (!mark.has_arrived && !status.reading_shut)
        return -EAGAIN;
    if (!mark.has_arrived)
        return 0;
    *result_flags = MSG_OOB | (cursor.left ? 0 : MSG_TRUNC);
    if (cursor.left && !(flags & MSG_TRUNC))
        *(uint8_t *)iov_cursor_next(&cursor).iov_base = mark.byte;
    return cursor.left > 0;
}

size_t urgent_limit_read(struct socket *socket, size_t *offset, bool is_first, int flags)
{
    struct urgent_mark mark;
    if (!stack_urgent_mark(socket->handle, false, &mark) || mark.distance < *offset)
        return SIZE_MAX;
    if (mark.distance > *offset || !is_first)
        return mark.distance - *offset;
    if (is_inline(socket) || stack_status(socket->handle).readable <= *offset)
        return SIZE_MAX;
    if (flags & MSG_PEEK)
        ++*offset;
    else
        sheaf_consume(socket->handle, 1);
    return SIZE_MAX;
}

bool urgent_is_at_mark(const struct socket *socket)
{
    struct urgent_mark mark;
    return stack_urgent_mark(socket->handle, false, &mark) && !mark.distance;
}

size_t urgent_count_readable(const struct socket *socket, size_t queued)
{
    struct urgent_mark mark;
    return !is_inline(socket) && stack_urgent_mark(socket->handle, false, &mark)
               ? MIN(mark.distance, queued)
               : queued;
}

bool urgent_is_pending(const struct socket *socket)
{
    struct urgent_mark mark;
    return stack_urgent_mark(socket->handle, false, &mark) && mark.has_arrived && !mark.was_taken;
}
