/* Receiving a datagram, with its control messages, from the links or from the kernel. */
#include <string.h>
#include <sys/ioctl.h>

#include "preload/fd/call.h"
#include "preload/sockets/address.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/iov_cursor.h"

struct controls {
    struct msghdr *message;
    size_t used;
};

/* One that does not fit is cut short, as by Linux. */
static void add_control(struct controls *controls, int level, int type, const void *data,
                        size_t size)
{
    struct msghdr *message = controls->message;
    const size_t room = message->msg_control ? message->msg_controllen - controls->used : 0;
    const struct cmsghdr header = {MIN(CMSG_LEN(size), room), level, type};
    if (room < CMSG_LEN(size))
        message->msg_flags |= MSG_CTRUNC;
    if (room < sizeof header)
        return;
    uint8_t *at = (uint8_t *)message->msg_control + controls->used;
    memcpy(at, &header, sizeof header);
    memcpy(at + CMSG_LEN(0), data, header.cmsg_len - CMSG_LEN(0));
    controls->used += MIN(CMSG_SPACE(size), room);
}

static void add_number(struct controls *controls, int level, int type, int number)
{
    add_control(controls, level, type, &number, sizeof number);
}

static void add_ipv4_controls(const struct socket *socket, struct controls *controls,
                              const struct datagram_info *envelope)
{
    const struct in_addr destination = address_to_ipv4(&envelope->destination);
    const struct sheaf_endpoint local = {.address = envelope->destination};
    if (socket_option(socket, OPTION_IPV4_PACKET_INFO)) {
        /* A reply to a broadcast leaves the choice of its source to the stack. */
        const struct in_pktinfo info = {(int)LINK_SCOPE_BASE + envelope->link,
                                        address_is_own(&local) ? destination : (struct in_addr){0},
                                        destination};
        add_control(controls, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
    }
    if (socket_option(socket, OPTION_IPV4_TTL))
        add_number(controls, IPPROTO_IP, IP_TTL, envelope->hop_limit);
    if (socket_option(socket, OPTION_IPV4_TOS))
        add_control(controls, IPPROTO_IP, IP_TOS, &envelope->traffic_class, 1);
}

static void add_controls(const struct socket *socket, struct msghdr *message,
                         const struct datagram_info *envelope)
{
    struct controls controls = {message, 0};
    if (socket_option(socket, OPTION_IPV6_PACKET_INFO)) {
        struct in6_pktinfo info = {.ipi6_ifindex = LINK_SCOPE_BASE + envelope->link};
        memcpy(&info.ipi6_addr, &envelope->destination, sizeof info.ipi6_addr);
        add_control(&controls, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof info);
    }
    if (address_is_ipv4(&envelope->destination)) {
        add_ipv4_controls(socket, &controls, envelope);
    } else {
        if (socket_option(socket, OPTION_IPV6_HOP_LIMIT))
            add_number(&controls, IPPROTO_IPV6, IPV6_HOPLIMIT, envelope->hop_limit);
        if (socket_option(socket, OPTION_IPV6_CLASS))
            add_number(&controls, IPPROTO_IPV6, IPV6_TCLASS, envelope->traffic_class);
    }
    message->msg_controllen = controls.used;
}

static ssize_t receive_own(struct socket *socket, struct msghdr *message, int flags)
{
    struct datagram_info envelope;
    struct iov_cursor iov_cursor;
    const size_t length = (size_t)stack_peek_datagram(socket->handle, &envelope);
    const int error = iov_cursor_start(&iov_cursor, message->msg_iov, message->msg_iovlen);
    if (error)
        return error;
    while (iov_cursor.left && iov_cursor.done < length) {
        const struct iovec room = iov_cursor_next(&iov_cursor);
        iov_cursor_advance(&iov_cursor, stack_copy_queued(socket->handle, iov_cursor.done,
                                                          room.iov_base, room.iov_len));
    }
    if (!(flags & MSG_PEEK))
        stack_consume_datagram(socket->handle);
    message->msg_flags = iov_cursor.done < length ? MSG_TRUNC : 0;
    if (message->msg_name)
        address_export(&envelope.source, socket->family, message->msg_name, &message->msg_namelen);
    add_controls(socket, message, &envelope);
    return (ssize_t)(flags & MSG_TRUNC ? length : iov_cursor.done);
}

static ssize_t receive_in_kernel(const struct socket *socket, struct msghdr *message, int flags)
{
    const ssize_t length = REAL(recvmsg)(socket->file.kernel_fd, message, flags | MSG_DONTWAIT);
    return length < 0 ? -errno : length;
}

/* The turn passes only when a datagram is taken, so that a peek shows the next one. */
static ssize_t receive_now(struct socket *socket, struct msghdr *message, int flags, bool certain)
{
    const bool has_own = socket_status(socket).readable;
    const bool peeks = flags & MSG_PEEK;
    if (socket->error)
        return socket_take_error(socket);
    if (socket_should_try_kernel(socket, has_own, certain)) {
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
