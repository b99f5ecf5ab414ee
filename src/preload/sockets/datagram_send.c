/* Where a UDP socket's datagrams go: to the links, or through its placeholder to the kernel. */
#include <netinet/udp.h>
#include <sheaf/host.h>
#include <string.h>

#include "preload/fd/call.h"
#include "preload/fd/log.h"
#include "preload/sleep.h"
#include "preload/sockets/address.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/links.h"

/* The kernel does not tell us when its socket has room again. */
#define KERNEL_RETRY MILLISECOND

/* Stands for port 0, which Linux lets a socket connect to in order to learn its own address. */
#define DISCARD_PORT 9

static bool has_own_peer(const struct socket *socket)
{
    return socket->phase == SOCKET_CONNECTED || socket->phase == SOCKET_CONNECTED_TO_PORT_0;
}

/* What strangers sent to the kernel's side while the socket had a peer must not be seen. */
static int share(struct socket *socket, int fd)
{
    if (!socket_is_on_wildcard(socket) || socket->file.kernel_fd >= 0)
        return 0;
    while (has_own_peer(socket) && REAL(recv)(fd, NULL, 0, MSG_DONTWAIT) >= 0)
        continue;
    return file_share_with_kernel(&socket->file, fd);
}

/* Like Linux, this gives up a port that the program did not choose. */
static int disconnect(struct socket *socket, int fd)
{
    const struct sockaddr nobody = {.sa_family = AF_UNSPEC};
    const int error = share(socket, fd);
    if (error)
        return error;
    REAL(connect)(fd, &nobody, sizeof nobody);
    if (socket_is_on_wildcard(socket))
        address_of_kernel_socket(fd, &socket->bound);
    stack_unbind_datagrams(socket->handle);
    socket->phase = SOCKET_UNCONNECTED;
    return socket->bound.port ? socket_claim_port(socket, fd) : 0;
}

static int connect_in_kernel(struct socket *socket, int fd, const struct sockaddr *address,
                             socklen_t length)
{
    const int error = share(socket, fd);
    if (error || REAL(connect)(fd, address, length) < 0)
        return error ? error : -errno;
    stack_unbind_datagrams(socket->handle);
    socket->phase = SOCKET_CONNECTED_IN_KERNEL;
    return 0;
}

int datagram_connect(struct socket *socket, int fd, const struct sockaddr *address,
                     socklen_t length)
{
    struct sheaf_endpoint peer;
    const int family = address_family(address, length);
    if (family == AF_UNSPEC)
        return disconnect(socket, fd);
    int error = socket_import(socket, address, length, &peer);
    if (error)
        return error == -ENETUNREACH && family == AF_INET ? -EAFNOSUPPORT : error;
    if (!address_is_routed(&peer))
        return socket_is_on_wildcard(socket) ? connect_in_kernel(socket, fd, address, length)
                                             : socket_refuse_kernels_address(-ENETUNREACH, &peer);
    const enum socket_phase phase = peer.port ? SOCKET_CONNECTED : SOCKET_CONNECTED_TO_PORT_0;
    peer.port = peer.port ? peer.port : DISCARD_PORT;
    if (socket->phase == SOCKET_CONNECTED_IN_KERNEL)
        error = disconnect(socket, fd);
    if (error || (error = socket_claim_port(socket, fd)) ||
        (error = socket_prepare_route(socket, &peer)) ||
        (error = sheaf_connect(socket->handle, &peer)))
        return error;
    file_stop_sharing(&socket->file);
    socket->phase = phase;
    return 0;
}

int datagram_shutdown(struct socket *socket, int how)
{
    socket_mark_shut(socket, how);
    return socket->phase == SOCKET_UNCONNECTED ? -ENOTCONN : 0;
}

static ssize_t send_in_kernel(struct socket *socket, int fd, const struct msghdr *message,
                              int flags)
{
    ssize_t sent = 0;
    if (socket->writing_shut)
        return -EPIPE;
    while ((sent = REAL(sendmsg)(fd, message, flags | MSG_DONTWAIT)) < 0) {
        if (errno != EAGAIN || socket->nonblocking || flags & MSG_DONTWAIT)
            return -errno;
        const int error = sleep_on(&socket->file, sheaf_now() + KERNEL_RETRY, SLEEP_RESTARTABLE);
        if (error && error != -ETIMEDOUT)
            return error;
        if (descriptor_file(fd) != &socket->file)
            return -EBADF;
    }
    /* That may have given it a port, which the links must serve too. */
    if (socket->phase == SOCKET_UNCONNECTED)
        socket_claim_port(socket, fd);
    return sent;
}

struct wishes {
    struct sheaf_address source;
    size_t segment_size;
};

static bool is_control(const struct cmsghdr *control, int level, int type, size_t size)
{
    return control->cmsg_level == level && control->cmsg_type == type &&
           control->cmsg_len >= CMSG_LEN(size);
}

static int read_wishes(const struct msghdr *message, struct wishes *wishes)
{
    struct msghdr walked = *message;
    for (struct cmsghdr *control = CMSG_FIRSTHDR(&walked); control;
         control = CMSG_NXTHDR(&walked, control)) {
        const size_t offset = (size_t)((char *)control - (char *)walked.msg_control);
        struct in_pktinfo info;
        uint16_t size = 0;
        if (control->cmsg_len < sizeof *control ||
            control->cmsg_len > walked.msg_controllen - offset)
            return -EINVAL;
        if (is_control(control, IPPROTO_IP, IP_PKTINFO, sizeof info)) {
            memcpy(&info, CMSG_DATA(control), sizeof info);
            wishes->source = address_from_ipv4(info.ipi_spec_dst);
        } else if (is_control(control, IPPROTO_IPV6, IPV6_PKTINFO, sizeof(struct in6_pktinfo))) {
            memcpy(&wishes->source, CMSG_DATA(control), sizeof wishes->source);
        } else if (is_control(control, IPPROTO_UDP, UDP_SEGMENT, sizeof size)) {
            memcpy(&size, CMSG_DATA(control), sizeof size);
            wishes->segment_size = size;
        }
    }
    return 0;
}

/* Joining or cutting datagrams is refused, since to ignore it would change their bounds. */
static int check_bounds(const struct socket *socket, size_t length, size_t segment_size, int flags)
{
    if (flags & MSG_MORE || socket_option(socket, OPTION_DATAGRAM_CORK))
        return log_error(-EOPNOTSUPP, "Sheaf does not join datagrams (MSG_MORE, UDP_CORK); "
                                      "send each in one call");
    if (segment_size && length > segment_size)
        return log_error(-EIO, "Sheaf does not cut datagrams (UDP_SEGMENT); "
                               "send each by itself");
    return 0;
}

static int offer(struct socket *socket, const struct msghdr *message,
                 struct outgoing_datagram *order)
{
    static struct sheaf_span spans[IOV_MAX];
    const int error = socket_take_error(socket);
    if (error || socket->writing_shut)
        return error ? error : -EPIPE;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        spans[i] = (struct sheaf_span){message->msg_iov[i].iov_base, message->msg_iov[i].iov_len};
    order->spans = spans;
    order->span_count = message->msg_iovlen;
    const int result = stack_send_datagram(socket->handle, order);
    /* As on a Linux device that has lost its carrier, the datagram is dropped. */
    return result == -EAGAIN && links_have_lost_peers() ? 0 : result;
}

static ssize_t send_on_links(struct socket *socket, const struct msghdr *message,
                             const struct sheaf_endpoint *peer, int flags)
{
    struct io_wait io_wait = {OPTION_SEND_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    struct wishes wishes = {.segment_size = (size_t)socket_option(socket, OPTION_DATAGRAM_SEGMENT)};
    struct outgoing_datagram order = {.peer = *peer};
    struct iov_cursor iov_cursor;
    int error = iov_cursor_start(&iov_cursor, message->msg_iov, message->msg_iovlen);
    if (error || (error = read_wishes(message, &wishes)) ||
        (error = check_bounds(socket, iov_cursor.left, wishes.segment_size, flags)))
        return error;
    if (iov_cursor.left > UINT16_MAX)
        return -EMSGSIZE;
    if (!address_is_wildcard(&wishes.source))
        order.source = &wishes.source;
    while ((error = offer(socket, message, &order)) == -EAGAIN &&
           !(error = socket_wait(socket, &io_wait)))
        continue;
    return error ? error : (ssize_t)iov_cursor.left;
}

ssize_t datagram_send(struct socket *socket, int fd, const struct msghdr *message, int flags)
{
    struct sheaf_endpoint peer = {0};
    const bool is_addressed = message->msg_name && message->msg_namelen;
    if (socket->phase == SOCKET_CONNECTED_IN_KERNEL)
        return send_in_kernel(socket, fd, message, flags);
    int error =
        is_addressed ? socket_import(socket, message->msg_name, message->msg_namelen, &peer) : 0;
    if (error == -ENETUNREACH)
        return error;
    if (is_addressed && (error || !address_is_routed(&peer))) {
        if (socket_is_on_wildcard(socket))
            return send_in_kernel(socket, fd, message, flags);
        return error ? error : socket_refuse_kernels_address(-ENETUNREACH, &peer);
    }
    if ((error = socket_claim_port(socket, fd)) ||
        (socket->phase == SOCKET_UNCONNECTED && (error = share(socket, fd))))
        return error;
    if (flags & MSG_OOB)
        return -EOPNOTSUPP;
    if (is_addressed)
        error = peer.port ? socket_prepare_route(socket, &peer) : -EINVAL;
    else if (socket->phase != SOCKET_CONNECTED)
        error = -EDESTADDRREQ;
    return error ? error : send_on_links(socket, message, &peer, flags);
}

ssize_t datagram_try_send(struct socket *socket, const struct msghdr *message)
{
    if (socket->phase == SOCKET_CONNECTED_IN_KERNEL) {
        const ssize_t sent = send_in_kernel(socket, socket->file.kernel_fd, message, MSG_DONTWAIT);
        return sent == -EAGAIN ? -ENOBUFS : sent;
    }
    if (socket->phase != SOCKET_CONNECTED)
        return -EDESTADDRREQ;
    const size_t segment_size = (size_t)socket_option(socket, OPTION_DATAGRAM_SEGMENT);
    struct iov_cursor iov_cursor;
    int error = iov_cursor_start(&iov_cursor, message->msg_iov, message->msg_iovlen);
    if (error || (error = check_bounds(socket, iov_cursor.left, segment_size, 0)) ||
        (error = offer(socket, message, &(struct outgoing_datagram){0})))
        return error;
    return (ssize_t)iov_cursor.left;
}
