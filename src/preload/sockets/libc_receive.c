/* Replaces libc's calls that receive: read(), recv() and their variants. */
#include <fcntl.h>
#include <limits.h>
#include <sheaf/host.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "preload/launch/settings.h"
#include "preload/shared/shared.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/stream.h"
#include "preload/thread/timeout.h"
#include "preload/wait/poll_select.h"

static ssize_t receive_message(struct socket *socket, struct msghdr *message, int flags)
{
    if (!message)
        return -EFAULT;
    if (message->msg_iovlen > IOV_MAX)
        return -EMSGSIZE;
    if (message->msg_name && message->msg_namelen > INT32_MAX)
        return -EINVAL;
    return socket->is_stream ? stream_receive_message(socket, message, flags)
                             : datagram_receive(socket, message, flags);
}

static ssize_t receive_from(struct socket *socket, void *data, size_t length, int flags,
                            struct sockaddr *address, socklen_t *address_length)
{
    struct iovec piece = {data, MIN(length, TRANSFER_MAX)};
    if (socket->is_stream && !address && !(flags & (MSG_OOB | MSG_ERRQUEUE)))
        return stream_receive(socket, &piece, 1, flags);
    struct msghdr message = {.msg_name = address, .msg_iov = &piece, .msg_iovlen = 1};
    if (address && !address_length)
        return -EFAULT;
    message.msg_namelen = address ? *address_length : 0;
    const ssize_t result = receive_message(socket, &message, flags);
    if (result >= 0 && address)
        *address_length = message.msg_namelen;
    return result;
}

/* Unlike recv(), a read of nothing neither waits nor takes a datagram. */
static ssize_t read_vector(struct socket *socket, const struct iovec *vector, int count, int flags)
{
    struct msghdr message = {.msg_iov = (struct iovec *)vector, .msg_iovlen = (size_t)count};
    const ssize_t total = iov_total(vector, count);
    return total > 0 ? receive_message(socket, &message, flags) : total;
}

static int wait_for_datagram(int fd)
{
    struct timeval time = {0};
    socklen_t length = sizeof time;
    if ((REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK) ||
        REAL(getsockopt)(fd, SOL_SOCKET, SO_RCVTIMEO, &time, &length) < 0)
        return 0;
    uint64_t timeout = NEVER;
    if (timerisset(&time))
        timeout_from_timespec(&(struct timespec){time.tv_sec, time.tv_usec * (long)MICROSECOND},
                              &timeout);
    return poll_one(fd, POLLIN, &timeout);
}

/*
 * A thread that slept in the kernel would stay there when another thread's send moves the socket to
 * Sheaf, so it sleeps here first. Returns false, with errno set, if the receive must fail.
 */
static inline bool wait_if_movable(int fd, int flags)
{
    return !descriptor_may_move(fd) || (flags & (MSG_DONTWAIT | MSG_ERRQUEUE)) ||
           preload_is_inside() || libc_result(wait_for_datagram(fd)) == 0;
}

/* The order matters: a socket that moves is Sheaf's before it stops being movable. */
static inline bool may_be_socket(int fd)
{
    return descriptor_may_move(fd) || descriptor_is_known(fd);
}

__attribute__((noinline)) static ssize_t read_socket(int fd, void *data, size_t length)
{
    if (length && !wait_if_movable(fd, 0))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                     length ? receive_from(socket, data, length, 0, NULL, NULL) : 0);
    return SHARED_OR_REAL(read, fd)(fd, data, length);
}

EXPORT ssize_t read(int fd, void *data, size_t length)
{
    return may_be_socket(fd) ? read_socket(fd, data, length) : REAL(read)(fd, data, length);
}

EXPORT ssize_t readv(int fd, const struct iovec *vector, int count)
{
    if (count > 0 && !wait_if_movable(fd, 0))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, read_vector(socket, vector, count, 0));
    return SHARED_OR_REAL(readv, fd)(fd, vector, count);
}

/* At any other offset the placeholder answers, as a socket does. */
EXPORT ssize_t preadv64v2(int fd, const struct iovec *vector, int count, off64_t offset, int flags)
{
    if (offset == -1)
        RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                         read_vector(socket, vector, count, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0));
    return SHARED_OR_REAL(preadv64v2, fd)(fd, vector, count, offset, flags);
}

EXPORT_ALIAS(preadv2, preadv64v2);

__attribute__((noinline)) static ssize_t receive_on_socket(int fd, void *data, size_t length,
                                                           int flags, struct sockaddr *address,
                                                           socklen_t *address_length)
{
    if (!wait_if_movable(fd, flags))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                     receive_from(socket, data, length, flags, address, address_length));
    return SHARED_OR_REAL(recvfrom, fd)(fd, data, length, flags, address, address_length);
}

EXPORT ssize_t recv(int fd, void *data, size_t length, int flags)
{
    return may_be_socket(fd) ? receive_on_socket(fd, data, length, flags, NULL, NULL)
                             : REAL(recv)(fd, data, length, flags);
}

EXPORT ssize_t recvfrom(int fd, void *data, size_t length, int flags, struct sockaddr *address,
                        socklen_t *address_length)
{
    return may_be_socket(fd) ? receive_on_socket(fd, data, length, flags, address, address_length)
                             : REAL(recvfrom)(fd, data, length, flags, address, address_length);
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    if (!wait_if_movable(fd, flags))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, receive_message(socket, message, flags));
    const ssize_t result = SHARED_OR_REAL(recvmsg, fd)(fd, message, flags);
    if (result >= 0 && message->msg_controllen && !preload_is_inside() &&
        settings_get()->spec_count)
        shared_note_received(message);
    return result;
}

/* As on Linux, the time-out is checked only between messages. */
static int receive_messages(struct socket *socket, struct mmsghdr *messages, unsigned count,
                            int flags, struct timespec *time)
{
    uint64_t timeout = 0;
    int received = 0;
    if (!timeout_from_timespec(time, &timeout))
        return -EINVAL;
    if (!messages)
        return count ? -EFAULT : 0;
    const uint64_t deadline = time ? timeout_to_deadline(sheaf_now(), timeout) : NEVER;
    ssize_t result = flags & MSG_ERRQUEUE ? 0 : socket_take_error(socket);
    while (result >= 0 && (unsigned)received < MIN(count, IOV_MAX)) {
        const int dont_wait = received && flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
        result = receive_message(socket, &messages[received].msg_hdr,
                                 (flags & ~MSG_WAITFORONE) | dont_wait);
        if (result < 0)
            break;
        messages[received++].msg_len = (unsigned)result;
        if (flags & MSG_OOB && socket->is_stream)
            break;
        if (!time)
            continue;
        timeout = timeout_left(sheaf_now(), deadline);
        *time = timespec_of(timeout);
        if (!timeout)
            break;
    }
    if (received && result < 0 && result != -EAGAIN && result != -EINTR && result != -ERESTART)
        socket->error = (int)result;
    return received ? received : (int)result;
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
                    struct timespec *timeout)
{
    if (count && !wait_if_movable(fd, flags))
        return -1;
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE,
                     receive_messages(socket, messages, count, flags, timeout));
    return SHARED_OR_REAL(recvmmsg, fd)(fd, messages, count, flags, timeout);
}
