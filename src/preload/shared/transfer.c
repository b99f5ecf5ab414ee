/* Reads and writes shared sockets. For a stream the kernel does that, and only details differ. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "preload/fd/holders.h"
#include "preload/fd/log.h"
#include "preload/shared/datagram.h"
#include "preload/shared/label.h"
#include "preload/shared/message.h"
#include "preload/shared/shared.h"
#include "preload/thread/timeout.h"

#define DISCARD_SIZE 4096

/* Nothing announces more data to a reader that has left some, so it looks again, ever less often.
 */
#define PEEK_RETRY_MIN (50 * MICROSECOND)
#define PEEK_RETRY_MAX (16 * MILLISECOND)

atomic_bool shared_has_filter;

static bool is_stream(int fd)
{
    return descriptor_kind(fd) == DESCRIPTOR_SHARED_STREAM;
}

static bool passes_through(int fd)
{
    return atomic_load_explicit(&shared_has_filter, memory_order_relaxed) && is_stream(fd);
}

static size_t length_of(const struct msghdr *message)
{
    size_t length = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        length += message->msg_iov[i].iov_len;
    return length;
}

/* ---- Receiving ---- */

static bool end_may_be_reset(int fd)
{
    struct pollfd polled = {.fd = fd};
    return send_buffer_is_small(kernel_option(fd, SOL_SOCKET, SO_SNDBUF)) &&
           REAL(poll)(&polled, 1, 0) > 0;
}

/* Takes and returns what libc does. */
static ssize_t after_read(int fd, ssize_t result)
{
    if (result > 0 || shared_has_filter)
        return result;
    if (result < 0)
        return libc_result(label_translate_error(fd, -errno));
    return end_may_be_reset(fd) ? libc_result(shared_take_reset(fd)) : 0;
}

static bool peeks_at_all(int flags)
{
    return (flags & (MSG_PEEK | MSG_WAITALL | MSG_DONTWAIT | MSG_OOB)) == (MSG_PEEK | MSG_WAITALL);
}

/* On a Unix socket, MSG_PEEK waits only for the first byte. */
static ssize_t receive_stream(int fd, struct msghdr *data, int flags)
{
    ssize_t result = REAL(recvmsg)(fd, data, flags);
    if (!peeks_at_all(flags) || result <= 0 || (size_t)result == length_of(data) ||
        shared_has_filter || REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK ||
        kernel_option(fd, SOL_SOCKET, SO_PEEK_OFF) >= 0)
        return result;
    struct timeval limit = {0};
    REAL(getsockopt)(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){sizeof limit});
    uint64_t timeout = NEVER;
    if (timerisset(&limit))
        timeout_from_timespec(&(struct timespec){limit.tv_sec, limit.tv_usec * 1000}, &timeout);
    const uint64_t deadline = timeout_to_deadline(sheaf_now(), timeout);
    for (uint64_t pause = PEEK_RETRY_MIN;; pause = MIN(2 * pause, PEEK_RETRY_MAX)) {
        struct pollfd polled = {fd, POLLRDHUP, 0};
        const bool is_last = REAL(ppoll)(&polled, 1, &(struct timespec){0, (long)pause}, NULL) != 0;
        result = REAL(recvmsg)(fd, data, flags);
        if (is_last || result <= 0 || (size_t)result == length_of(data) || sheaf_now() >= deadline)
            return result;
    }
}

/* On a TCP socket, MSG_TRUNC discards. */
static ssize_t discard(int fd, const struct msghdr *message, int flags)
{
    char bytes[DISCARD_SIZE];
    const size_t wanted = length_of(message);
    size_t done = 0;
    do {
        const ssize_t got = REAL(recv)(fd, bytes, MIN(wanted - done, sizeof bytes), flags);
        if (got <= 0)
            return done ? (ssize_t)done : got;
        done += (size_t)got;
        flags |= flags & MSG_WAITALL ? 0 : MSG_DONTWAIT;
    } while (done < wanted && !(flags & MSG_PEEK));
    return (ssize_t)done;
}

/* Taking an entry of the error queue clears the pending error that came with it. */
static ssize_t receive_error(int fd, struct msghdr *message, int flags)
{
    const ssize_t result = shared_receive_by_request(fd, message, flags);
    if (result >= 0 && !is_stream(fd))
        shared_datagram_take_error(fd);
    return result;
}

ssize_t shared_recvmsg(int fd, struct msghdr *message, int flags)
{
    if (!message)
        return libc_result(-EFAULT);
    if (flags & MSG_ERRQUEUE)
        return libc_result(receive_error(fd, message, flags));
    if (!is_stream(fd))
        return libc_result(shared_datagram_receive(fd, message, flags));
    struct msghdr data = {.msg_iov = message->msg_iov, .msg_iovlen = message->msg_iovlen};
    const ssize_t result =
        flags & MSG_TRUNC ? discard(fd, message, flags) : receive_stream(fd, &data, flags);
    if (result >= 0) {
        message->msg_namelen = message->msg_name ? 0 : message->msg_namelen;
        message->msg_controllen = 0;
        message->msg_flags = data.msg_flags & MSG_OOB;
    }
    return after_read(fd, result);
}

ssize_t shared_recvfrom(int fd, void *data, size_t length, int flags, struct sockaddr *address,
                        socklen_t *address_length)
{
    struct iovec piece = {data, length};
    struct msghdr message = {.msg_name = address, .msg_iov = &piece, .msg_iovlen = 1};
    if (address && !address_length)
        return libc_result(-EFAULT);
    const bool is_plain =
        is_stream(fd) && !(flags & (MSG_TRUNC | MSG_ERRQUEUE)) && !peeks_at_all(flags);
    message.msg_namelen = address && !is_plain ? *address_length : 0;
    const ssize_t result = is_plain ? after_read(fd, REAL(recv)(fd, data, length, flags))
                                    : shared_recvmsg(fd, &message, flags);
    if (result >= 0 && address)
        *address_length = message.msg_namelen;
    return result;
}

ssize_t shared_read(int fd, void *data, size_t length)
{
    return is_stream(fd) || !length ? after_read(fd, REAL(read)(fd, data, length))
                                    : shared_recvfrom(fd, data, length, 0, NULL, NULL);
}

ssize_t shared_readv(int fd, const struct iovec *vector, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)vector, .msg_iovlen = (size_t)count};
    return is_stream(fd) || count <= 0 ? after_read(fd, REAL(readv)(fd, vector, count))
                                       : shared_recvmsg(fd, &message, 0);
}

ssize_t shared_preadv64v2(int fd, const struct iovec *vector, int count, off64_t offset, int flags)
{
    struct msghdr message = {.msg_iov = (struct iovec *)vector, .msg_iovlen = (size_t)count};
    return is_stream(fd) || count <= 0 || offset != -1
               ? after_read(fd, REAL(preadv64v2)(fd, vector, count, offset, flags))
               : shared_recvmsg(fd, &message, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0);
}

/* As on Linux, the time-out is checked only between messages. */
int shared_recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
                    struct timespec *timeout)
{
    uint64_t left = 0;
    if (!timeout_from_timespec(timeout, &left) || (count && !messages))
        return (int)libc_result(messages ? -EINVAL : -EFAULT);
    const uint64_t deadline = timeout_to_deadline(sheaf_now(), left);
    unsigned received = 0;
    while (received < MIN(count, IOV_MAX) && (left || !received)) {
        const int dont_wait = received && flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
        const ssize_t result =
            shared_recvmsg(fd, &messages[received].msg_hdr, (flags & ~MSG_WAITFORONE) | dont_wait);
        if (result < 0)
            return received ? (int)received : -1;
        messages[received++].msg_len = (unsigned)result;
        if (timeout)
            *timeout = timespec_of(left = timeout_left(sheaf_now(), deadline));
    }
    return (int)received;
}

/* ---- Sending ---- */

/* A Unix socket that was reset gives EPIPE at once, where TCP first reports the reset. */
static ssize_t after_write(int fd, ssize_t result, int flags)
{
    if (result >= 0 || (errno != EPIPE && errno != ECONNRESET))
        return result;
    int error = errno == EPIPE ? shared_take_error(fd) : label_translate_error(fd, -errno);
    if (!error)
        error = shared_take_reset(fd);
    if (!error && !(flags & MSG_NOSIGNAL))
        raise(SIGPIPE);
    return libc_result(error ? error : -EPIPE);
}

static ssize_t send_stream(int fd, const struct msghdr *message, int flags)
{
    const struct msghdr data = {.msg_iov = message->msg_iov, .msg_iovlen = message->msg_iovlen};
    if (passes_through(fd))
        return REAL(sendmsg)(fd, &data, flags);
    return after_write(fd, REAL(sendmsg)(fd, &data, flags | MSG_NOSIGNAL), flags);
}

/* The last byte goes by request, since only the stack's process can make it urgent. */
static ssize_t send_urgent(int fd, const struct msghdr *message, int flags)
{
    size_t count = message->msg_iovlen;
    if (count > IOV_MAX || shared_has_filter)
        return libc_result(count > IOV_MAX ? -EMSGSIZE : -EOPNOTSUPP);
    while (count && !message->msg_iov[count - 1].iov_len)
        count--;
    if (!count)
        return send_stream(fd, message, flags & ~MSG_OOB);
    struct iovec pieces[count];
    memcpy(pieces, message->msg_iov, sizeof pieces);
    struct iovec *last = &pieces[count - 1];
    struct iovec byte = {(char *)last->iov_base + --last->iov_len, 1};
    const struct msghdr front = {.msg_iov = pieces, .msg_iovlen = count};
    const ssize_t sent = send_stream(fd, &front, flags & ~MSG_OOB);
    if (sent != (ssize_t)length_of(&front))
        return sent;
    const ssize_t result =
        shared_send_by_request(fd, &(struct msghdr){.msg_iov = &byte, .msg_iovlen = 1}, flags);
    return result < 0 && !sent ? libc_result(result) : sent + MAX(result, 0);
}

/* No completion could wake the program. After ENOBUFS it sends again without MSG_ZEROCOPY. */
static bool expects_completion(int fd, int flags)
{
    int enabled = 0;
    if (flags & MSG_ZEROCOPY && !shared_has_filter)
        shared_getsockopt(fd, SOL_SOCKET, SO_ZEROCOPY, &enabled, &(socklen_t){sizeof enabled});
    return enabled;
}

ssize_t shared_sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (!message)
        return libc_result(-EFAULT);
    if (expects_completion(fd, flags))
        return libc_result(log_error(
            -ENOBUFS,
            "MSG_ZEROCOPY is not supported on a socket that processes share; leave it out"));
    if (flags & MSG_FASTOPEN && message->msg_name && is_stream(fd) &&
        label_read_peer(fd).kind == LABEL_NONE &&
        shared_connect(fd, message->msg_name, message->msg_namelen) < 0)
        return -1;
    if (flags & MSG_OOB && is_stream(fd))
        return send_urgent(fd, message, flags);
    if (!is_stream(fd))
        return libc_result(shared_datagram_send(fd, message, flags));
    return send_stream(fd, message, flags);
}

ssize_t shared_sendto(int fd, const void *data, size_t length, int flags,
                      const struct sockaddr *address, socklen_t address_length)
{
    struct iovec piece = {(void *)data, length};
    const struct msghdr message = {.msg_name = (void *)address,
                                   .msg_namelen = address_length,
                                   .msg_iov = &piece,
                                   .msg_iovlen = 1};
    if (!is_stream(fd) || flags & (MSG_OOB | MSG_ZEROCOPY | MSG_FASTOPEN))
        return shared_sendmsg(fd, &message, flags);
    if (passes_through(fd))
        return REAL(send)(fd, data, length, flags);
    return after_write(fd, REAL(send)(fd, data, length, flags | MSG_NOSIGNAL), flags);
}

ssize_t shared_write(int fd, const void *data, size_t length)
{
    return shared_has_filter ? REAL(write)(fd, data, length)
                             : shared_sendto(fd, data, length, 0, NULL, 0);
}

ssize_t shared_writev(int fd, const struct iovec *vector, int count)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)vector, .msg_iovlen = (size_t)count};
    return shared_has_filter || count <= 0 || count > IOV_MAX ? REAL(writev)(fd, vector, count)
                                                              : shared_sendmsg(fd, &message, 0);
}

/* Like Linux, it stops after a message that was sent only in part. */
int shared_sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    if (count && !messages)
        return (int)libc_result(-EFAULT);
    for (unsigned sent = 0; sent < count; sent++) {
        const struct msghdr *message = &messages[sent].msg_hdr;
        const ssize_t result = shared_sendmsg(fd, message, flags);
        if (result < 0)
            return sent ? (int)sent : -1;
        messages[sent].msg_len = (unsigned)result;
        if ((size_t)result != length_of(message))
            return (int)sent + 1;
    }
    return (int)count;
}
