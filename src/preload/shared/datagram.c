#include "preload/shared/datagram.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <time.h>

#include "preload/shared/client.h"
#include "preload/shared/rendezvous.h"
#include "preload/shared/sent_cache.h"
#include "preload/shared/shared.h"
#include "preload/thread/entry.h"

/* Nothing announces that a link has room again, so a blocking send tries again, ever less often. */
#define SEND_RETRY_MIN (50 * MICROSECOND)
#define SEND_RETRY_MAX (16 * MILLISECOND)

#define PIECES_MAX 64

/* Whole control messages are copied for as long as they fit. */
static void export_envelope(const struct envelope *envelope, struct msghdr *message)
{
    size_t length = 0;
    const size_t total = MIN(envelope->control_length, CONTROL_MAX);
    const size_t room = message->msg_control ? message->msg_controllen : 0;
    for (struct cmsghdr header; length + sizeof header <= total;) {
        memcpy(&header, envelope->control + length, sizeof header);
        if (header.cmsg_len < sizeof header || header.cmsg_len > MIN(room, total) - length)
            break;
        length = MIN(length + CMSG_ALIGN(header.cmsg_len), MIN(room, total));
    }
    if (length)
        memcpy(message->msg_control, envelope->control, length);
    message->msg_controllen = length;
    if (length + sizeof(struct cmsghdr) <= total)
        message->msg_flags |= MSG_CTRUNC;
    if (!message->msg_name)
        return;
    const socklen_t name_length = MIN(envelope->name_length, (socklen_t)sizeof envelope->name);
    memcpy(message->msg_name, &envelope->name, MIN(message->msg_namelen, name_length));
    message->msg_namelen = name_length;
}

static bool is_header(const struct datagram_header *header, ssize_t length)
{
    return length >= (ssize_t)sizeof *header &&
           header->signature == rendezvous_sign(SIGNED_DATAGRAM, 0);
}

/* Returns the whole length of the next message, with its header if it has one. */
static ssize_t peek(int fd, struct datagram_header *header, int flags)
{
    const ssize_t length = REAL(recv)(fd, header, sizeof *header, flags | MSG_PEEK | MSG_TRUNC);
    return length < 0 ? -errno : length;
}

int shared_datagram_take_error(int fd)
{
    struct datagram_header header;
    if (!is_header(&header, peek(fd, &header, MSG_DONTWAIT)) || !header.error)
        return 0;
    REAL(recv)(fd, NULL, 0, MSG_DONTWAIT);
    return (int)header.error;
}

int shared_datagram_next_length(int fd)
{
    struct datagram_header header;
    const ssize_t length = peek(fd, &header, MSG_DONTWAIT);
    return (int)(is_header(&header, length) ? length - (ssize_t)sizeof header : MAX(length, 0));
}

/* Returns -EAGAIN if another thread or process has taken the datagram that was seen. */
static ssize_t take(int fd, struct msghdr *message, int flags, bool has_header)
{
    struct datagram_header header = {0};
    struct iovec pieces[message->msg_iovlen + 1];
    size_t room = 0;
    pieces[0] = (struct iovec){&header, has_header ? sizeof header : 0};
    for (size_t i = 0; i < message->msg_iovlen; i++)
        room += (pieces[i + 1] = message->msg_iov[i]).iov_len;
    struct msghdr whole = {.msg_iov = pieces, .msg_iovlen = MIN(message->msg_iovlen + 1, IOV_MAX)};
    const ssize_t got = REAL(recvmsg)(fd, &whole, (flags & MSG_PEEK) | MSG_DONTWAIT | MSG_TRUNC);
    if (got < 0 || (has_header && !is_header(&header, got)))
        return got < 0 ? -errno : -EAGAIN;
    if (header.error)
        return flags & MSG_PEEK ? shared_datagram_take_error(fd) : header.error;
    if (!has_header && message->msg_name) {
        socklen_t length = sizeof header.envelope.name;
        if (shared_getpeername(fd, (struct sockaddr *)&header.envelope.name, &length) == 0)
            header.envelope.name_length = length;
    }
    const size_t length = (size_t)got - pieces[0].iov_len;
    message->msg_flags = length > room ? MSG_TRUNC : 0;
    export_envelope(&header.envelope, message);
    return (ssize_t)(flags & MSG_TRUNC ? length : MIN(length, room));
}

ssize_t shared_datagram_receive(int fd, struct msghdr *message, int flags)
{
    ssize_t result = -EAGAIN;
    if (message->msg_iovlen > IOV_MAX)
        return -EMSGSIZE;
    if (message->msg_iovlen && !message->msg_iov)
        return -EFAULT;
    while (result == -EAGAIN) {
        struct datagram_header header;
        struct pollfd polled = {.fd = fd};
        const ssize_t length = peek(fd, &header, flags & MSG_DONTWAIT);
        if (length < 0)
            return length;
        if (!length && REAL(poll)(&polled, 1, 0) > 0)
            return -ENETDOWN;
        result = take(fd, message, flags, is_header(&header, length));
    }
    return result;
}

/* The envelope is zeros. Returns false if the control messages do not fit. */
static bool import_envelope(const struct msghdr *from, struct envelope *envelope)
{
    if (from->msg_controllen > CONTROL_MAX)
        return false;
    if (from->msg_name) {
        envelope->name_length = MIN(from->msg_namelen, (socklen_t)sizeof envelope->name);
        memcpy(&envelope->name, from->msg_name, envelope->name_length);
    }
    if (from->msg_control) {
        envelope->control_length = (uint32_t)from->msg_controllen;
        memcpy(envelope->control, from->msg_control, envelope->control_length);
    }
    return true;
}

static int ask_to_send(int fd, const struct msghdr *from, int flags)
{
    struct message *message = client_begin(REQUEST_SEND);
    if (!import_envelope(from, &message->envelope))
        return -ENOBUFS;
    message->arguments[0] = flags;
    for (size_t i = 0; i < from->msg_iovlen; i++) {
        const struct iovec *piece = &from->msg_iov[i];
        const size_t length = MIN(piece->iov_len, MESSAGE_DATA_MAX - message->data_length);
        if (length && !piece->iov_base)
            return -EFAULT;
        if (length)
            memcpy(message->data + message->data_length, piece->iov_base, length);
        message->data_length += (uint32_t)length;
    }
    return client_call(fd, NULL);
}

ssize_t shared_send_by_request(int fd, const struct msghdr *message, int flags)
{
    if (message->msg_iovlen > IOV_MAX)
        return -EMSGSIZE;
    if (message->msg_iovlen && !message->msg_iov)
        return -EFAULT;
    for (uint64_t pause = SEND_RETRY_MIN;; pause = MIN(2 * pause, SEND_RETRY_MAX)) {
        const int result = RUN_INSIDE(ask_to_send(fd, message, flags));
        if (result != -EAGAIN || flags & MSG_DONTWAIT || REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK)
            return result == UNKNOWN_SOCKET ? -EPIPE : result;
        this_thread.handled = 0;
        if (nanosleep(&(struct timespec){.tv_nsec = (long)pause}, NULL) < 0 &&
            !shared_call_restarts())
            return -EINTR;
    }
}

ssize_t shared_datagram_send(int fd, const struct msghdr *message, int flags)
{
    struct datagram_header header = {.signature = rendezvous_sign(SIGNED_DATAGRAM, 0)};
    struct iovec pieces[1 + PIECES_MAX] = {{&header, sizeof header}};
    const int error = shared_datagram_take_error(fd);
    if (error)
        return error;
    if (flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_CONFIRM) || message->msg_iovlen > PIECES_MAX ||
        !message->msg_iov || shared_has_filter || !import_envelope(message, &header.envelope))
        return shared_send_by_request(fd, message, flags);
    size_t length = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        length += MIN((pieces[1 + i] = message->msg_iov[i]).iov_len, MESSAGE_DATA_MAX);
    const uint64_t key = sent_cache_key(fd, &header.envelope);
    if (sent_cache_covers(key, length)) {
        const struct msghdr whole = {.msg_iov = pieces, .msg_iovlen = 1 + message->msg_iovlen};
        return REAL(sendmsg)(fd, &whole, flags | MSG_NOSIGNAL) < 0 ? -errno : (ssize_t)length;
    }
    const ssize_t sent = shared_send_by_request(fd, message, flags);
    if (sent >= 0)
        sent_cache_add(key, length);
    return sent;
}

static int ask_to_receive(int fd, struct msghdr *into, int flags)
{
    struct message *message = client_begin(REQUEST_RECEIVE);
    size_t room = 0;
    for (size_t i = 0; i < into->msg_iovlen; i++)
        room += MIN(into->msg_iov[i].iov_len, MESSAGE_DATA_MAX - room);
    message->arguments[0] = flags;
    message->arguments[1] = (int32_t)room;
    const int result = client_call(fd, NULL);
    if (result < 0)
        return result == UNKNOWN_SOCKET ? -EAGAIN : result;
    for (size_t i = 0, done = 0; i < into->msg_iovlen && done < message->data_length; i++) {
        const size_t length = MIN(into->msg_iov[i].iov_len, message->data_length - done);
        if (length)
            memcpy(into->msg_iov[i].iov_base, message->data + done, length);
        done += length;
    }
    into->msg_flags = message->arguments[0];
    export_envelope(&message->envelope, into);
    return result;
}

ssize_t shared_receive_by_request(int fd, struct msghdr *message, int flags)
{
    return RUN_INSIDE(ask_to_receive(fd, message, flags));
}
