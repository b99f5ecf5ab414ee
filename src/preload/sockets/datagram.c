#include "preload/sockets/datagram.h"

#include <linux/filter.h>
#include <netinet/udp.h>
#include <sheaf/host.h>
#include <string.h>
#include <sys/ioctl.h>

#include "preload/sockets/address.h"
#include "preload/sockets/cmsg.h"
#include "preload/sockets/error_queue.h"
#include "preload/sockets/iov_cursor.h"
#include "preload/thread/drive.h"

#define GRO_SEGMENTS_MAX 64
#define GRO_LENGTH_MAX 65507U

/* This replaces port 0, which Linux lets a socket connect to in order to learn its own address. */
#define DISCARD_PORT 9

/* Discards what other senders left on the kernel's side while the socket was connected. */
int datagram_watch_kernel(struct socket *socket, int fd)
{
    const bool had_peer =
        socket->phase == SOCKET_CONNECTED || socket->phase == SOCKET_CONNECTED_TO_PORT_0;
    if (had_peer && socket->file.kernel_fd >= 0)
        REAL(setsockopt)(fd, SOL_SOCKET, SO_DETACH_FILTER, &(int){0}, sizeof(int));
    if (!socket_is_on_wildcard(socket) || socket->file.kernel_fd >= 0)
        return 0;
    while (had_peer && REAL(recv)(fd, NULL, 0, MSG_DONTWAIT) >= 0)
        continue;
    return file_watch_kernel(&socket->file, fd);
}

/* For a socket that connects on a link. What the kernel has queued for it can still be read. */
static void shut_kernel_side(struct socket *socket, int fd)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    const struct sock_fprog filter = {1, &drop};
    if (!(file_poll_kernel(&socket->file, true) & POLLIN) ||
        REAL(setsockopt)(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0)
        file_unwatch_kernel(&socket->file);
}

/* Like Linux, this gives up a port that the program did not choose. */
static int disconnect(struct socket *socket, int fd)
{
    const struct sockaddr nobody = {.sa_family = AF_UNSPEC};
    const int error = datagram_watch_kernel(socket, fd);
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
    const int error = datagram_watch_kernel(socket, fd);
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
    shut_kernel_side(socket, fd);
    socket->phase = phase;
    return 0;
}

/* ---- Receiving ---- */

/* Copies `length` bytes from `offset` in the queue, or as many as fit. */
static void copy_queued(const struct socket *socket, struct iov_cursor *cursor, size_t offset,
                        size_t length)
{
    while (cursor->left && length) {
        const struct iovec room = iov_cursor_next(cursor);
        const size_t part = stack_copy_queued(socket->handle, offset, room.iov_base, room.iov_len);
        iov_cursor_advance(cursor, part);
        offset += part;
        length -= part;
    }
}

/* UDP_GRO: adds the next datagrams of the same flow and size. The last may be shorter. */
static void coalesce(const struct socket *socket, struct iov_cursor *cursor,
                     const struct datagram_info *first)
{
    const size_t size = cursor->done;
    for (size_t count = 1; count < GRO_SEGMENTS_MAX && cursor->done == count * size; count++) {
        struct datagram_info next;
        const ptrdiff_t length = stack_peek_datagram(socket->handle, &next);
        if (length <= 0 || (size_t)length > MIN(size, cursor->left) ||
            cursor->done + (size_t)length > GRO_LENGTH_MAX ||
            memcmp(&next, first, offsetof(struct datagram_info, traffic_class) + 1) != 0)
            return;
        copy_queued(socket, cursor, 0, (size_t)length);
        stack_consume_datagram(socket->handle);
    }
}

static void put_controls(const struct socket *socket, const struct cmsg_writer *writer,
                         const struct datagram_info *envelope, int segment_size)
{
    cmsg_put_timestamps(writer, socket, envelope->arrived_at, false);
    if (envelope->drops && socket_option(socket, OPTION_DROP_COUNT))
        cmsg_put(writer, SOL_SOCKET, SO_RXQ_OVFL, &envelope->drops, sizeof envelope->drops);
    if (segment_size)
        cmsg_put(writer, IPPROTO_UDP, UDP_GRO, &segment_size, sizeof segment_size);
    cmsg_put_ip_fields(writer, socket, envelope);
}

static ssize_t receive_own(struct socket *socket, struct msghdr *message, int flags)
{
    struct datagram_info envelope;
    struct iov_cursor cursor;
    const size_t start = socket_peek_offset(socket, flags);
    size_t offset = start;
    const ptrdiff_t found = stack_peek_datagram_at(socket->handle, &offset, &envelope);
    const int error = iov_cursor_start(&cursor, message->msg_iov, message->msg_iovlen);
    if (error || found < 0)
        return error ? error : found;
    const size_t length = (size_t)found;
    copy_queued(socket, &cursor, start, length - offset);
    message->msg_flags =
        cursor.done < length && (cursor.done < length - offset || !cursor.left) ? MSG_TRUNC : 0;
    if (!(flags & MSG_PEEK))
        stack_consume_datagram(socket->handle);
    if (message->msg_name)
        address_export(&envelope.source, socket->family, message->msg_name, &message->msg_namelen);
    socket->last_arrival = envelope.arrived_at;
    const struct cmsg_writer writer = cmsg_begin(message);
    if (socket->options.changes_receiving) {
        if (socket_option(socket, OPTION_DATAGRAM_GRO) && !(flags & MSG_PEEK))
            coalesce(socket, &cursor, &envelope);
        put_controls(socket, &writer, &envelope, cursor.done > length ? (int)length : 0);
    }
    const size_t result = flags & MSG_TRUNC ? MAX(length, cursor.done) : cursor.done;
    socket_move_peek_offset(socket, flags, result);
    return (ssize_t)result;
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
        socket->last_arrival = 0;
        if (length != -EAGAIN)
            return length;
    }
    if (!has_own)
        return -EAGAIN;
    socket->kernel_first = !peeks;
    return receive_own(socket, message, flags);
}

static ssize_t receive_error(struct socket *socket, struct msghdr *message, int flags)
{
    if (error_queue_is_empty(socket))
        drive_stack();
    const ssize_t result = error_queue_receive(socket, message);
    return result == -EAGAIN && socket->file.kernel_fd >= 0
               ? receive_in_kernel(socket, message, flags)
               : result;
}

ssize_t datagram_receive(struct socket *socket, struct msghdr *message, int flags)
{
    struct io_wait io_wait = {OPTION_RECEIVE_TIMEOUT, .dont_wait = flags & MSG_DONTWAIT};
    ssize_t result = 0;
    if (flags & MSG_ERRQUEUE)
        return receive_error(socket, message, flags);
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
