#include "preload/sockets/datagram.h"

#include <sheaf/host.h>
#include <sys/ioctl.h>

#include "preload/fd/log.h"
#include "preload/sockets/address.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/sockets/links.h"
#include "preload/wait/wait.h"

/* The kernel does not tell us when its socket has room again. */
#define KERNEL_RETRY MILLISECOND

/* This replaces port 0, which Linux lets a socket connect to in order to learn its own address. */
#define DISCARD_PORT 9

/* Discards what other senders left on the kernel's side while the socket was connected. */
static int watch_kernel_side(struct socket *socket, int fd)
{
    if (!socket_is_on_wildcard(socket) || socket->file.kernel_fd >= 0)
        return 0;
    const bool had_peer =
        socket->phase == SOCKET_CONNECTED || socket->phase == SOCKET_CONNECTED_TO_PORT_0;
    while (had_peer && REAL(recv)(fd, NULL, 0, MSG_DONTWAIT) >= 0)
        continue;
    return file_watch_kernel(&socket->file, fd);
}

/* Like Linux, this gives up a port that the program did not choose. */
static int disconnect(struct socket *socket, int fd)
{
    const struct sockaddr nobody = {.sa_family = AF_UNSPEC};
    const int error = watch_kernel_side(socket, fd);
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
    const int error = watch_kernel_side(socket, fd);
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
    file_unwatch_kernel(&socket->file);
    socket->phase = phase;
    return 0;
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
        const int error =
            wait_on(&socket->file.wait_queue, sheaf_now() + KERNEL_RETRY, WAIT_RESTARTABLE);
        if (error && error != -ETIMEDOUT)
            return error;
        if (socket->file.is_returned)
            return -ERESTART;
        if (fd != socket->file.real_fd && descriptor_file(fd) != &socket->file)
            return -EBADF;
    }
    /* That may have given it a port, which the links must serve too. */
    if (socket->phase == SOCKET_UNCONNECTED)
        socket_claim_port(socket, fd);
    return sent;
}

/* Corking and UDP GSO are refused, since ignoring them would change the datagrams' boundaries. */
static int check_boundaries(const struct socket *socket, size_t length, size_t segment_size,
                            int flags)
{
    if (flags & MSG_MORE || socket_option(socket, OPTION_DATAGRAM_CORK))
        return log_error(-EOPNOTSUPP,
                         "MSG_MORE and UDP_CORK are not supported on UDP sockets; send "
                         "each datagram in one call");
    if (segment_size && length > segment_size)
        return log_error(-EIO,
                         "UDP_SEGMENT (UDP GSO) is not supported; send each datagram by itself");
    return 0;
}

static int send_now(struct socket *socket, const struct msghdr *message,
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

/* `peer` is zeroed for the connected one. */
static ssize_t send_on_links(struct socket *socket, const struct msghdr *message,
                             const struct sheaf_endpoint *peer, int flags, struct io_wait *io_wait)
{
    struct send_controls controls = {.segment_size =
                                         (size_t)socket_option(socket, OPTION_DATAGRAM_SEGMENT)};
    struct outgoing_datagram order = {.peer = *peer};
    const ssize_t length = iov_total(message->msg_iov, (int)message->msg_iovlen);
    int error = length < 0 ? (int)length : cmsg_read(message, &controls);
    if (error || (error = check_boundaries(socket, (size_t)length, controls.segment_size, flags)))
        return error;
    if (length > UINT16_MAX)
        return -EMSGSIZE;
    if (!address_is_wildcard(&controls.source))
        order.source = &controls.source;
    while ((error = send_now(socket, message, &order)) == -EAGAIN &&
           !(error = socket_wait(socket, io_wait)))
        continue;
    return error ? error : length;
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
        (socket->phase == SOCKET_UNCONNECTED && (error = watch_kernel_side(socket, fd))))
        return error;
    if (flags & MSG_OOB)
        return -EOPNOTSUPP;
    if (is_addressed)
        error = peer.port ? socket_prepare_route(socket, &peer) : -EINVAL;
    else if (socket->phase != SOCKET_CONNECTED)
        error = -EDESTADDRREQ;
    struct io_wait io_wait = {OPTION_SEND_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    return error ? error : send_on_links(socket, message, &peer, flags, &io_wait);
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

/* ---- Receiving ---- */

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
