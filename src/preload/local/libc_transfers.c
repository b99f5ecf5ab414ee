/* Replaces the calls that read and write, and those that pass descriptors. */
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "preload/local/epoll_set.h"
#include "preload/local/handover.h"
#include "preload/local/holders.h"
#include "preload/local/transfer.h"

/* Returns from the entry point with `expression`, if `fd` is a TCP socket and that takes the call.
 */
#define RETURN_IF_TCP(fd, expression)         \
    if (descriptor_is_tcp(fd)) {              \
        const ssize_t result_ = (expression); \
        if (result_ != TRANSFER_DECLINED)     \
            return libc_result(result_);      \
    }

__attribute__((noinline)) static ssize_t move_bytes(int fd, enum direction direction, void *data,
                                                    size_t length, int flags)
{
    return transfer_run(&(struct transfer){fd, direction, .flags = flags},
                        &(struct iovec){data, length}, 1);
}

static ssize_t move_message(int fd, enum direction direction, const struct msghdr *message,
                            int flags)
{
    if (!message)
        return TRANSFER_DECLINED;
    return transfer_run(
        &(struct transfer){fd, direction, flags, .message = (struct msghdr *)message},
        message->msg_iov, message->msg_iovlen);
}

static ssize_t move_vector(int fd, enum direction direction, const struct iovec *vector, int count,
                           int flags)
{
    struct msghdr message = {.msg_iov = (struct iovec *)vector, .msg_iovlen = (size_t)count};
    return move_message(fd, direction, &message, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0);
}

/* ---- Passing descriptors ---- */

static void for_each_passed(int carrier, const struct msghdr *message,
                            void (*visit)(int fd, int carrier))
{
    if (!message || !message->msg_control)
        return;
    const uint8_t *end = (const uint8_t *)message->msg_control + message->msg_controllen;
    for (struct cmsghdr *each = CMSG_FIRSTHDR(message); each;
         each = CMSG_NXTHDR((struct msghdr *)message, each)) {
        if (each->cmsg_level != SOL_SOCKET || each->cmsg_type != SCM_RIGHTS ||
            each->cmsg_len > (size_t)(end - (const uint8_t *)each))
            continue;
        for (size_t at = CMSG_LEN(0); at + sizeof(int) <= each->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            memcpy(&fd, (const uint8_t *)each + at, sizeof fd);
            visit(fd, carrier);
        }
    }
}

static void give(int fd, int carrier)
{
    (void)carrier;
    if (descriptor_kind(fd) == KIND_EPOLL)
        epoll_set_make_plain(descriptors[fd].set);
    if (!descriptor_is_tcp(fd))
        return;
    table_lock();
    socket_share(fd);
    descriptors[fd].tcp.is_duplicated = true;
    holders_set_sent(fd, true);
    table_unlock();
}

static void take_back(int fd, int carrier)
{
    (void)carrier;
    if (descriptor_is_tcp(fd))
        WITH_TABLE(holders_remove(fd); holders_set_sent(fd, false));
}

static void receive_descriptor(int fd, int carrier)
{
    table_lock();
    descriptor_forget(fd);
    holders_adopt(fd, carrier);
    if (fd <= STDERR_FILENO)
        socket_abandon(fd, CONNECTION_BYPASSED);
    table_unlock();
}

/* A peek makes a copy that the sender has not counted. */
static void peek_at_descriptor(int fd, int carrier)
{
    receive_descriptor(fd, carrier);
    WITH_TABLE(socket_abandon(fd, CONNECTION_HANDED_OVER));
}

/* ---- Reading ---- */

EXPORT ssize_t read(int fd, void *data, size_t length)
{
    RETURN_IF_TCP(fd, move_bytes(fd, READING, data, length, 0));
    return REAL(read)(fd, data, length);
}

EXPORT ssize_t readv(int fd, const struct iovec *vector, int count)
{
    RETURN_IF_TCP(fd, move_vector(fd, READING, vector, count, 0));
    return REAL(readv)(fd, vector, count);
}

EXPORT ssize_t preadv64v2(int fd, const struct iovec *vector, int count, off64_t offset, int flags)
{
    RETURN_IF_TCP(offset == -1 ? fd : -1, move_vector(fd, READING, vector, count, flags));
    return REAL(preadv64v2)(fd, vector, count, offset, flags);
}

EXPORT_ALIAS(preadv2, preadv64v2);

EXPORT ssize_t recv(int fd, void *data, size_t length, int flags)
{
    RETURN_IF_TCP(fd, move_bytes(fd, READING, data, length, flags));
    return REAL(recv)(fd, data, length, flags);
}

/* TCP reports no address. */
static ssize_t without_address(ssize_t result, socklen_t *address_length)
{
    if (result >= 0 && address_length)
        *address_length = 0;
    return result;
}

EXPORT ssize_t recvfrom(int fd, void *data, size_t length, int flags, struct sockaddr *address,
                        socklen_t *address_length)
{
    RETURN_IF_TCP(fd, without_address(move_bytes(fd, READING, data, length, flags),
                                      address ? address_length : NULL));
    return REAL(recvfrom)(fd, data, length, flags, address, address_length);
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    RETURN_IF_TCP(fd, move_message(fd, READING, message, flags));
    const ssize_t result = REAL(recvmsg)(fd, message, flags);
    if (result >= 0 && !is_confined && !(flags & MSG_PEEK))
        for_each_passed(fd, message, receive_descriptor);
    else if (result >= 0 && !is_confined)
        for_each_passed(fd, message, peek_at_descriptor);
    return result;
}

/* Datagram programs use these two, so a stream that meets one goes back to the kernel. */
EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
                    struct timespec *timeout)
{
    if (descriptor_is_tcp(fd))
        WITH_TABLE(socket_abandon(fd, CONNECTION_BYPASSED));
    return REAL(recvmmsg)(fd, messages, count, flags, timeout);
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    if (descriptor_is_tcp(fd))
        WITH_TABLE(socket_stop_accelerating(fd, CONNECTION_BYPASSED));
    for (unsigned i = 0; messages && i < MIN(count, IOV_MAX); i++)
        for_each_passed(fd, &messages[i].msg_hdr, give);
    return REAL(sendmmsg)(fd, messages, count, flags);
}

/* ---- Writing ---- */

EXPORT ssize_t write(int fd, const void *data, size_t length)
{
    RETURN_IF_TCP(fd, move_bytes(fd, WRITING, (void *)data, length, 0));
    return REAL(write)(fd, data, length);
}

EXPORT ssize_t writev(int fd, const struct iovec *vector, int count)
{
    RETURN_IF_TCP(fd, move_vector(fd, WRITING, vector, count, 0));
    return REAL(writev)(fd, vector, count);
}

EXPORT ssize_t pwritev64v2(int fd, const struct iovec *vector, int count, off64_t offset, int flags)
{
    RETURN_IF_TCP(offset == -1 ? fd : -1, move_vector(fd, WRITING, vector, count, flags));
    return REAL(pwritev64v2)(fd, vector, count, offset, flags);
}

EXPORT_ALIAS(pwritev2, pwritev64v2);

EXPORT ssize_t send(int fd, const void *data, size_t length, int flags)
{
    RETURN_IF_TCP(fd, move_bytes(fd, WRITING, (void *)data, length, flags));
    return REAL(send)(fd, data, length, flags);
}

EXPORT ssize_t sendto(int fd, const void *data, size_t length, int flags,
                      const struct sockaddr *address, socklen_t address_length)
{
    struct iovec piece = {(void *)data, length};
    RETURN_IF_TCP(fd, address ? move_message(fd, WRITING,
                                             &(struct msghdr){.msg_name = (void *)address,
                                                              .msg_namelen = address_length,
                                                              .msg_iov = &piece,
                                                              .msg_iovlen = 1},
                                             flags)
                              : move_bytes(fd, WRITING, (void *)data, length, flags));
    return REAL(sendto)(fd, data, length, flags, address, address_length);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    RETURN_IF_TCP(fd, move_message(fd, WRITING, message, flags));
    for_each_passed(fd, message, give);
    const ssize_t result = REAL(sendmsg)(fd, message, flags);
    if (result < 0)
        for_each_passed(fd, message, take_back);
    return result;
}

/* What pread() cannot read, the kernel's sendfile() may, or else it names the error. */
static ssize_t send_file(int fd, int in_fd, off64_t *offset, size_t length)
{
    const struct transfer_file file = {in_fd, offset ? *offset : lseek64(in_fd, 0, SEEK_CUR)};
    const ssize_t sent = file.start < 0
                             ? -EINVAL
                             : transfer_run(&(struct transfer){fd, WRITING, .file = &file},
                                            &(struct iovec){NULL, length}, 1);
    if (sent == -EINVAL || sent == -ESPIPE || sent == -EISDIR ||
        (sent == TRANSFER_DECLINED && length)) {
        WITH_TABLE(socket_stop_accelerating(fd, CONNECTION_BYPASSED));
        return TRANSFER_DECLINED;
    }
    if (sent > 0 && offset)
        *offset += sent;
    else if (sent > 0)
        lseek64(in_fd, file.start + sent, SEEK_SET);
    return sent;
}

EXPORT ssize_t sendfile64(int fd, int in_fd, off64_t *offset, size_t length)
{
    if (descriptor_is_tcp(in_fd))
        WITH_TABLE(socket_abandon(in_fd, CONNECTION_BYPASSED));
    RETURN_IF_TCP(fd, send_file(fd, in_fd, offset, length));
    return REAL(sendfile64)(fd, in_fd, offset, length);
}

EXPORT_ALIAS(sendfile, sendfile64);

/* A pipe that is writable at all takes this much. The peek waits as splice() would. */
__attribute__((noinline)) static ssize_t splice_rest(int from, int to, size_t length,
                                                     unsigned flags)
{
    uint8_t block[PIPE_BUF];
    if (REAL(fcntl)(to, F_GETPIPE_SZ) < 0)
        return TRANSFER_DECLINED;
    if ((flags & SPLICE_F_NONBLOCK) && REAL(poll)(&(struct pollfd){to, POLLOUT, 0}, 1, 0) == 0)
        return -EAGAIN;
    const ssize_t got = move_bytes(from, READING, block, MIN(length, sizeof block), MSG_PEEK);
    if (got <= 0)
        return got;
    const ssize_t sent = REAL(write)(to, block, (size_t)got);
    return sent < 0 ? -errno : move_bytes(from, READING, block, (size_t)sent, 0);
}

/* The kernel splices without copying, so a channel only delivers what it already holds. */
EXPORT ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t length,
                      unsigned flags)
{
    if (descriptor_is_tcp(from) || descriptor_is_tcp(to))
        WITH_TABLE(socket_stop_accelerating(from, CONNECTION_BYPASSED);
                   socket_stop_accelerating(to, CONNECTION_BYPASSED));
    RETURN_IF_TCP(from_offset || to_offset ? -1 : from, splice_rest(from, to, length, flags));
    return REAL(splice)(from, from_offset, to, to_offset, length, flags);
}
