/* Replaces libc's calls that send: write(), send() and their variants. */
#include <fcntl.h>
#include <unistd.h>

#include "preload/shared/shared.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/socket.h"
#include "preload/sockets/stream.h"

static ssize_t send_message(struct socket *socket, int fd, const struct msghdr *message, int flags)
{
    if (!message)
        return -EFAULT;
    if (message->msg_iovlen > IOV_MAX)
        return -EMSGSIZE;
    if (!socket->is_stream)
        return datagram_send(socket, PLACEHOLDER, message, flags);
    const int error =
        flags & MSG_FASTOPEN ? stream_connect_to_send(socket, PLACEHOLDER, message, flags) : 0;
    return error ? error : stream_send(socket, message->msg_iov, message->msg_iovlen, flags);
}

static ssize_t send_to(struct socket *socket, int fd, const void *data, size_t length, int flags,
                       const struct sockaddr *address, socklen_t address_length)
{
    struct iovec piece = {(void *)data, MIN(length, TRANSFER_MAX)};
    if (socket->is_stream && !(flags & MSG_FASTOPEN))
        return stream_send(socket, &piece, 1, flags);
    const struct msghdr message = {.msg_name = (void *)address,
                                   .msg_namelen = address_length,
                                   .msg_iov = &piece,
                                   .msg_iovlen = 1};
    return send_message(socket, fd, &message, flags);
}

/* Unlike write(), these send no empty datagram. */
static ssize_t write_vector(struct socket *socket, int fd, const struct iovec *vector, int count,
                            int flags)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)vector, .msg_iovlen = (size_t)count};
    const ssize_t total = iov_total(vector, count);
    return total > 0 ? send_message(socket, fd, &message, flags) : total;
}

__attribute__((noinline)) static ssize_t write_socket(int fd, const void *data, size_t length)
{
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, send_to(socket, fd, data, length, 0, NULL, 0));
    return SHARED_OR_REAL(write, fd)(fd, data, length);
}

EXPORT ssize_t write(int fd, const void *data, size_t length)
{
    return descriptor_is_known(fd) ? write_socket(fd, data, length) : REAL(write)(fd, data, length);
}

EXPORT ssize_t writev(int fd, const struct iovec *vector, int count)
{
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, write_vector(socket, fd, vector, count, 0));
    return SHARED_OR_REAL(writev, fd)(fd, vector, count);
}

/* At any other offset the placeholder answers, as a socket does. */
EXPORT ssize_t pwritev64v2(int fd, const struct iovec *vector, int count, off64_t offset, int flags)
{
    if (offset == -1)
        RETURN_IF_SOCKET(
            ssize_t, fd, CALL_CANCELLABLE,
            write_vector(socket, fd, vector, count, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0));
    return REAL(pwritev64v2)(fd, vector, count, offset, flags);
}

EXPORT_ALIAS(pwritev2, pwritev64v2);

__attribute__((noinline)) static ssize_t send_on_socket(int fd, const void *data, size_t length,
                                                        int flags, const struct sockaddr *address,
                                                        socklen_t address_length)
{
    if (address && !socket_adopt_to_send(fd, address, address_length, flags))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                     send_to(socket, fd, data, length, flags, address, address_length));
    return SHARED_OR_REAL(sendto, fd)(fd, data, length, flags, address, address_length);
}

EXPORT ssize_t send(int fd, const void *data, size_t length, int flags)
{
    return descriptor_is_known(fd) ? send_on_socket(fd, data, length, flags, NULL, 0)
                                   : REAL(send)(fd, data, length, flags);
}

EXPORT ssize_t sendto(int fd, const void *data, size_t length, int flags,
                      const struct sockaddr *address, socklen_t address_length)
{
    return address || descriptor_is_known(fd)
               ? send_on_socket(fd, data, length, flags, address, address_length)
               : REAL(sendto)(fd, data, length, flags, address, address_length);
}

/* Returns false, with errno set, if the message must not be sent. */
static bool check_message(int fd, const struct msghdr *message, int flags)
{
    if (message->msg_controllen && !preload_is_inside() && cmsg_passes_socket(message) &&
        libc_result(RUN_INSIDE(descriptors_share())) < 0)
        return false;
    return !message->msg_name ||
           socket_adopt_to_send(fd, message->msg_name, message->msg_namelen, flags);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (message && !check_message(fd, message, flags))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, send_message(socket, fd, message, flags));
    return SHARED_OR_REAL(sendmsg, fd)(fd, message, flags);
}

/* Like Linux, it stops after a message that was sent only in part. */
static int send_messages(struct socket *socket, int fd, struct mmsghdr *messages, unsigned count,
                         int flags)
{
    for (unsigned sent = 0; sent < count; sent++) {
        const struct msghdr *message = &messages[sent].msg_hdr;
        const ssize_t result = send_message(socket, fd, message, flags);
        if (result < 0)
            return sent ? (int)sent : (int)result;
        messages[sent].msg_len = (unsigned)result;
        if (result != iov_total(message->msg_iov, (int)message->msg_iovlen))
            return (int)sent + 1;
    }
    return (int)count;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    count = MIN(count, IOV_MAX);
    for (unsigned i = 0; messages && i < count; i++) {
        if (!check_message(fd, &messages[i].msg_hdr, flags))
            return -1;
    }
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE,
                     messages ? send_messages(socket, fd, messages, count, flags) : -EFAULT);
    return SHARED_OR_REAL(sendmmsg, fd)(fd, messages, count, flags);
}
