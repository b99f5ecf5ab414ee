/* Sends datagrams, on the links or through the kernel, and corks them. */
#include <linux/net_tstamp.h>
#include <stdlib.h>
#include <string.h>

#include "preload/sockets/address.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/error_queue.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/links.h"
#include "preload/wait/wait.h"

/* The kernel does not tell us when its socket has room again. */
#define KERNEL_RETRY MILLISECOND

#define PAYLOAD_MAX_IPV4 65507U
#define PAYLOAD_MAX_IPV6 65527U

struct destination {
    struct sheaf_endpoint peer; /* zeros for the connected one */
    struct send_controls controls;
};

/* The first of its sends has chosen the destination. */
struct corked_datagram {
    struct destination destination;
    size_t length;
    uint8_t bytes[PAYLOAD_MAX_IPV6];
};

static bool wants_more(const struct socket *socket, int flags)
{
    return flags & MSG_MORE || socket_option(socket, OPTION_DATAGRAM_CORK);
}

static ssize_t send_in_kernel(struct socket *socket, int fd, const struct msghdr *message,
                              int flags)
{
    ssize_t sent = 0;
    if (socket->writing_shut)
        return -EPIPE;
    socket->corked = false;
    while ((sent = REAL(sendmsg)(fd, message, (flags & ~MSG_ZEROCOPY) | MSG_DONTWAIT)) < 0) {
        if (errno != EAGAIN || socket->nonblocking || flags & MSG_DONTWAIT)
            return -errno;
        const int error =
            wait_on(&socket->file.wait_queue, sheaf_now() + KERNEL_RETRY, WAIT_RESTARTABLE);
        if (error && error != -ETIMEDOUT)
            return error;
        if (socket->file.is_returned)
            return -ERESTART;
        if (fd != socket->file.real_fd && descriptor_file(fd) != &socket->file)
            return -EBADF;
    }
    socket->corked = wants_more(socket, flags);
    /* That may have given it a port, which the links must serve too. */
    if (socket->phase == SOCKET_UNCONNECTED)
        socket_claim_port(socket, fd);
    return sent;
}

static bool goes_to_ipv4(const struct socket *socket, const struct destination *destination)
{
    struct sheaf_endpoint peer = destination->peer;
    if (!peer.port)
        sheaf_socket_endpoints(socket->handle, NULL, &peer);
    return sheaf_address_is_ipv4(&peer.address);
}

static void drop_corked(struct socket *socket)
{
    free(socket->corked_datagram);
    socket->corked_datagram = NULL;
}

static int add_to_corked(struct socket *socket, const struct msghdr *message,
                         const struct destination *destination)
{
    struct corked_datagram *corked = socket->corked_datagram;
    if (!corked) {
        if (!(corked = socket->corked_datagram = malloc(sizeof *corked)))
            return -ENOBUFS;
        corked->destination = *destination;
        corked->length = 0;
    }
    const size_t most =
        goes_to_ipv4(socket, &corked->destination) ? PAYLOAD_MAX_IPV4 : PAYLOAD_MAX_IPV6;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        const struct iovec *piece = &message->msg_iov[i];
        if (piece->iov_len > most - corked->length) {
            drop_corked(socket);
            return -EMSGSIZE;
        }
        if (piece->iov_len)
            memcpy(corked->bytes + corked->length, piece->iov_base, piece->iov_len);
        corked->length += piece->iov_len;
    }
    return 0;
}

/* Sends what is corked, if anything, and the message as one datagram. */
static int transmit(struct socket *socket, const struct msghdr *message,
                    const struct destination *destination, unsigned flags)
{
    static struct sheaf_span spans[1 + IOV_MAX];
    const struct corked_datagram *corked = socket->corked_datagram;
    size_t count = 0;
    if (corked) {
        destination = &corked->destination;
        spans[count++] = (struct sheaf_span){corked->bytes, corked->length};
    }
    for (size_t i = 0; i < message->msg_iovlen; i++)
        spans[count++] =
            (struct sheaf_span){message->msg_iov[i].iov_base, message->msg_iov[i].iov_len};
    const struct send_controls *controls = &destination->controls;
    const unsigned stamps =
        (controls->stamping & SOF_TIMESTAMPING_TX_SCHED ? DATAGRAM_STAMP_SCHEDULED : 0) |
        (controls->stamping & SOF_TIMESTAMPING_TX_SOFTWARE ? DATAGRAM_STAMP_SENT : 0);
    const struct outgoing_datagram outgoing = {
        .spans = spans,
        .span_count = count,
        .peer = destination->peer,
        .source = address_is_wildcard(&controls->source) ? NULL : &controls->source,
        .segment_size = controls->segment_size,
        .hop_limit = controls->hop_limit,
        .traffic_class = controls->traffic_class,
        .flags = (uint8_t)(controls->flags | stamps | flags),
        .stamp_id = socket->next_stamp_id,
    };
    int result = stack_send_datagram(socket->handle, &outgoing);
    /* As on a Linux device that has lost its carrier, the datagram is dropped. */
    if (result == -EAGAIN && links_have_lost_peers())
        result = 0;
    if (!result && stamps && socket_option(socket, OPTION_STAMPING) & SOF_TIMESTAMPING_OPT_ID)
        socket->next_stamp_id++;
    if (corked && result != -EAGAIN)
        drop_corked(socket);
    return result;
}

void datagram_uncork(struct socket *socket)
{
    socket->corked = false;
    if (socket->corked_datagram)
        transmit(socket, &(struct msghdr){0}, &socket->corked_datagram->destination,
                 DATAGRAM_IGNORE_ROOM);
    drop_corked(socket);
}

static int send_now(struct socket *socket, const struct msghdr *message,
                    const struct destination *destination, int flags)
{
    const int error = socket_take_error(socket);
    if (error || socket->writing_shut)
        return error ? error : -EPIPE;
    if (wants_more(socket, flags))
        return add_to_corked(socket, message, destination);
    return transmit(socket, message, destination, socket->ignores_room ? DATAGRAM_IGNORE_ROOM : 0);
}

/* `peer` is zeroed for the connected one. */
static ssize_t send_on_links(struct socket *socket, const struct msghdr *message,
                             const struct sheaf_endpoint *peer, int flags, struct io_wait *io_wait)
{
    struct destination destination = {
        .peer = *peer,
        .controls.segment_size = (uint16_t)socket_option(socket, OPTION_DATAGRAM_SEGMENT),
        .controls.stamping = (unsigned)socket_option(socket, OPTION_STAMPING),
    };
    const ssize_t length = iov_total(message->msg_iov, (int)message->msg_iovlen);
    int error = (int)MIN(length, 0);
    if (!error && message->msg_controllen)
        error = cmsg_read(message, goes_to_ipv4(socket, &destination), &destination.controls);
    if (error)
        return error;
    while ((error = send_now(socket, message, &destination, flags)) == -EAGAIN &&
           !(error = socket_wait(socket, io_wait)))
        continue;
    return error ? error : length;
}

static ssize_t route_and_send(struct socket *socket, int fd, const struct msghdr *message,
                              int flags)
{
    struct sheaf_endpoint peer = {0};
    const bool is_addressed = message->msg_name && message->msg_namelen;
    struct io_wait io_wait = {OPTION_SEND_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    if (socket->corked_datagram && !(flags & MSG_OOB))
        return send_on_links(socket, message, &peer, flags, &io_wait);
    if (socket->phase == SOCKET_CONNECTED_IN_KERNEL || socket->corked)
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
        (socket->phase == SOCKET_UNCONNECTED && (error = datagram_watch_kernel(socket, fd))))
        return error;
    if (flags & MSG_OOB)
        return -EOPNOTSUPP;
    if (is_addressed)
        error = peer.port ? socket_prepare_route(socket, &peer) : -EINVAL;
    else if (socket->phase != SOCKET_CONNECTED)
        error = -EDESTADDRREQ;
    return error ? error : send_on_links(socket, message, &peer, flags, &io_wait);
}

ssize_t datagram_send(struct socket *socket, int fd, const struct msghdr *message, int flags)
{
    return error_queue_count_send(socket, route_and_send(socket, fd, message, flags), flags);
}

ssize_t datagram_try_send(struct socket *socket, const struct msghdr *message)
{
    if (socket->phase == SOCKET_CONNECTED_IN_KERNEL) {
        const ssize_t sent = send_in_kernel(socket, socket->file.kernel_fd, message, MSG_DONTWAIT);
        return sent == -EAGAIN ? -ENOBUFS : sent;
    }
    if (socket->phase != SOCKET_CONNECTED)
        return -EDESTADDRREQ;
    return send_on_links(socket, message, &(struct sheaf_endpoint){0}, 0,
                         &(struct io_wait){.dont_wait = true, .driven = true});
}
