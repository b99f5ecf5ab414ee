/* Receives a datagram from the links or, on the wildcard address, from the kernel. */
#include <sys/ioctl.h>

#include "preload/fd/call.h"
#include "preload/sockets/address.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/iov_cursor.h"

static ssize_t receive_own(struct socket *socket, struct msghdr *message, int flags)
{
    struct datagram_info envelope;
    struct iov_cursor cursor;
    const size_t length = (size_t)stack_peek_datagram(socket->handle, &envelope);
    const int error = iov_cursor_start(&cursor, message->msg_iov, message->msg_iovlen);
    if (error)
        return error;
    while (cursor.left && cursor.done < length) {
        const struct iovec room = iov_cursor_next(&cursor);
        iov_cursor_advance(
            &cursor, stack_copy_queued(socket->handle, cursor.done, room.iov_base, room.iov_len));
    }
    if (!(flags & MSG_PEEK))
        stack_consume_datagram(socket->handle);
    message->msg_flags = cursor.done < length ? MSG_TRUNC : 0;
    if (message->msg_name)
        address_export(&envelope.source, socket->family, message->msg_name, &message->msg_namelen);
    cmsg_write(socket, message, &envelope);
    return (ssize_t)(flags & MSG_TRUNC ? length : cursor.done);
}

static ssize_t receive_in_kernel(const struct socket *socket, struct msghdr *message, int flags)
{
    const ssize_t length = REAL(recvmsg)(socket->file.kernel_fd, message, flags | MSG_DONTWAIT);
    return length < 0 ? -errno : length;
}

/* The sides alternate only when a datagram is taken, so that a peek shows the next one. */
static ssize_t receive_now(struct socket *socket, struct msghdr *message, int flags, bool force)
{
    const bool has_own = socket_status(socket).readable;
    const bool peeks = flags & MSG_PEEK;
    if (socket->error)
        return socket_take_error(socket);
    if (socket_should_try_kernel(socket, has_own, force)) {
        const ssize_t length = receive_in_kernel(socket, message, flags);
        socket->kernel_first = peeks;
        if (length != -EAGAIN)
            return length;
    }
    if (!has_own)
        return -EAGAIN;
    socket->kernel_first = !peeks;
    return receive_own(socket, message, flags);
}

ssize_t datagram_receive(struct socket *socket, struct msghdr *message, int flags)
{
    struct io_wait io_wait = {OPTION_RECEIVE_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    ssize_t result = 0;
    if (flags & MSG_ERRQUEUE)
        return socket->file.kernel_fd < 0 ? -EAGAIN : receive_in_kernel(socket, message, flags);
    while ((result = receive_now(socket, message, flags, io_wait.driven)) == -EAGAIN) {
        if (socket->reading_shut && socket_may_sleep(socket, &io_wait)) {
            socket_clear_message(message);
            return 0;
        }
        const int error = socket_wait(socket, &io_wait);
        if (error)
            return error;
    }
    return result;
}

ssize_t datagram_try_receive(struct socket *socket, struct msghdr *message)
{
    const ssize_t result = receive_now(socket, message, 0, true);
    return result == -EAGAIN && socket->reading_shut ? 0 : result;
}

int datagram_next_length(struct socket *socket)
{
    struct datagram_info envelope;
    const ptrdiff_t own = stack_peek_datagram(socket->handle, &envelope);
    int length = (int)MAX(own, 0);
    socket->kernel_first = socket_should_try_kernel(socket, own >= 0, true);
    if (socket->kernel_first)
        REAL(ioctl)(socket->file.kernel_fd, FIONREAD, &length);
    return length;
}
