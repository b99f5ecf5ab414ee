/* libc's calls that send. */
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "preload/fd/call.h"
#include "preload/fd/log.h"
#include "preload/sockets/adopt.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/stream.h"

static ssize_t send_message(struct socket *socket, int fd, const struct msghdr *message, int flags)
{
    if (!message)
        return -EFAULT;
    if (message->msg_iovlen > IOV_MAX)
        return -EMSGSIZE;
    if (!socket->is_stream)
        return datagram_send(socket, fd, message, flags);
    if (flags & MSG_OOB)
        return log_error(-EOPNOTSUPP, "Sheaf sends no urgent data; leave MSG_OOB out");
    if (flags & MSG_FASTOPEN)
        return -EOPNOTSUPP;
    return stream_send(socket, message->msg_iov, message->msg_iovlen, flags);
}

static ssize_t send_to(struct socket *socket, int fd, const void *data, size_t length, int flags,
                       const struct sockaddr *address, socklen_t address_length)
{
    struct iovec piece = {(void *)data, MIN(length, TRANSFER_MAX)};
    const struct msghdr message = {.msg_name = (void *)address,
                                   .msg_namelen = address_length,
                                   .msg_iov = &piece,
                                   .msg_iovlen = 1};
    return send_message(socket, fd, &message, flags);
}

/* Unlike write(), these send no empty datagram. */
static ssize_t write_vector(struct socket *socket, int fd, const struct iovec *array, int count,
                            int flags)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)array, .msg_iovlen = (size_t)count};
    struct iov_cursor iov_cursor;
    const int error = count < 0 || count > IOV_MAX
                          ? -EINVAL
                          : iov_cursor_start(&iov_cursor, array, (size_t)count);
    return error || !iov_cursor.left ? error : send_message(socket, fd, &message, flags);
}

__attribute__((noinline)) static ssize_t write_socket(int fd, const void *data, size_t length)
{
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                     send_to(socket_of(file), fd, data, length, 0, NULL, 0));
    return REAL(write)(fd, data, length);
}

EXPORT ssize_t write(int fd, const void *data, size_t length)
{
    return descriptor_is_socket(fd) ? write_socket(fd, data, length)
                                    : REAL(write)(fd, data, length);
}

EXPORT ssize_t writev(int fd, const struct iovec *iov_cursor, int count)
{
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                     write_vector(socket_of(file), fd, iov_cursor, count, 0));
    return REAL(writev)(fd, iov_cursor, count);
}

/* At any other offset the placeholder answers, as a socket does. */
EXPORT ssize_t pwritev64v2(int fd, const struct iovec *iov_cursor, int count, off64_t offset,
                           int flags)
{
    if (offset == -1)
        RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                         write_vector(socket_of(file), fd, iov_cursor, count,
                                      flags & RWF_NOWAIT ? MSG_DONTWAIT : 0));
    return REAL(pwritev64v2)(fd, iov_cursor, count, offset, flags);
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *iov_cursor, int count, off_t offset, int flags)
{
    return pwritev64v2(fd, iov_cursor, count, offset, flags);
}

/* False, with errno set, if the address is Sheaf's but the socket could not become so. */
static bool settle_owner(int fd, const struct sockaddr *address, socklen_t length, int flags)
{
    return !address || descriptor_is_socket(fd) ||
           libc_result(adopt_to_send(fd, address, length, flags)) >= 0;
}

__attribute__((noinline)) static ssize_t send_on_socket(int fd, const void *data, size_t length,
                                                        int flags, const struct sockaddr *address,
                                                        socklen_t address_length)
{
    if (!settle_owner(fd, address, address_length, flags))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                     send_to(socket_of(file), fd, data, length, flags, address, address_length));
    return REAL(sendto)(fd, data, length, flags, address, address_length);
}

EXPORT ssize_t send(int fd, const void *data, size_t length, int flags)
{
    return descriptor_is_socket(fd) ? send_on_socket(fd, data, length, flags, NULL, 0)
                                    : REAL(send)(fd, data, length, flags);
}

EXPORT ssize_t sendto(int fd, const void *data, size_t length, int flags,
                      const struct sockaddr *address, socklen_t address_length)
{
    return address || descriptor_is_socket(fd)
               ? send_on_socket(fd, data, length, flags, address, address_length)
               : REAL(sendto)(fd, data, length, flags, address, address_length);
}

static bool passes_a_socket(const struct msghdr *message)
{
    struct msghdr walked = *message;
    for (struct cmsghdr *control = walked.msg_control ? CMSG_FIRSTHDR(&walked) : NULL; control;
         control = CMSG_NXTHDR(&walked, control)) {
        const size_t offset = (size_t)((char *)control - (char *)walked.msg_control);
        const size_t end = MIN(control->cmsg_len, walked.msg_controllen - offset);
        if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = CMSG_LEN(0); at + sizeof(int) <= end; at += sizeof(int)) {
            int fd = -1;
            memcpy(&fd, (char *)control + at, sizeof fd);
            if (descriptor_is_socket(fd))
                return true;
        }
    }
    return false;
}

/* False, with errno set, if the message must not be sent. */
static bool screen(int fd, const struct msghdr *message, int flags)
{
    if (message->msg_controllen && passes_a_socket(message)) {
        errno = log_error(EOPNOTSUPP, "one of Sheaf's sockets cannot be passed to another "
                                      "process (SCM_RIGHTS); serve it in this one");
        return false;
    }
    return settle_owner(fd, message->msg_name, message->msg_namelen, flags);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (message && !screen(fd, message, flags))
        return -1;
    RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE,
                     send_message(socket_of(file), fd, message, flags));
    return REAL(sendmsg)(fd, message, flags);
}

static bool is_whole(const struct mmsghdr *sent)
{
    struct iov_cursor iov_cursor;
    iov_cursor_start(&iov_cursor, sent->msg_hdr.msg_iov, sent->msg_hdr.msg_iovlen);
    return sent->msg_len == iov_cursor.left;
}

static int send_messages(struct socket *socket, int fd, struct mmsghdr *messages, unsigned count,
                         int flags)
{
    int sent = 0;
    ssize_t result = 0;
    while ((unsigned)sent < count && (!sent || is_whole(&messages[sent - 1])) &&
           (result = send_message(socket, fd, &messages[sent].msg_hdr, flags)) >= 0)
        messages[sent++].msg_len = (unsigned)result;
    return sent ? sent : (int)result;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    count = MIN(count, IOV_MAX);
    for (unsigned i = 0; messages && i < count; i++) {
        if (!screen(fd, &messages[i].msg_hdr, flags))
            return -1;
    }
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE,
                     messages ? send_messages(socket_of(file), fd, messages, count, flags)
                              : -EFAULT);
    return REAL(sendmmsg)(fd, messages, count, flags);
}

/* Programs take EINVAL to mean that they should read and write instead. */
static ssize_t refuse_splicing(const char *call)
{
    return log_error(-EINVAL, "%s on one of Sheaf's sockets cannot work; use read and write", call);
}

static ssize_t send_file(struct socket *socket, int in_fd, off64_t *offset, size_t length)
{
    return socket->is_stream ? stream_send_file(socket, in_fd, offset, length)
                             : refuse_splicing("sendfile() of datagrams");
}

EXPORT ssize_t sendfile64(int fd, int in_fd, off64_t *offset, size_t length)
{
    if (descriptor_is_socket(in_fd))
        return libc_result(refuse_splicing("sendfile() that reads"));
    RETURN_IF_SOCKET(ssize_t, fd, CALL_PLAIN, send_file(socket_of(file), in_fd, offset, length));
    return REAL(sendfile64)(fd, in_fd, offset, length);
}

EXPORT ssize_t sendfile(int fd, int in_fd, off_t *offset, size_t length)
{
    if (!descriptor_is_socket(fd) && !descriptor_is_socket(in_fd))
        return REAL(sendfile)(fd, in_fd, offset, length);
    off64_t wide = offset ? *offset : 0;
    const ssize_t result = sendfile64(fd, in_fd, offset ? &wide : NULL, length);
    if (offset)
        *offset = (off_t)wide;
    return result;
}

EXPORT ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t length,
                      unsigned flags)
{
    if (descriptor_is_socket(from) || descriptor_is_socket(to))
        return libc_result(refuse_splicing("splice()"));
    return REAL(splice)(from, from_offset, to, to_offset, length, flags);
}
