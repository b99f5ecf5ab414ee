/* Opens and ends TCP connections: listen(), accept(), connect() and shutdown(). */
#include <unistd.h>

#include "preload/sockets/address.h"
#include "preload/sockets/stream.h"
#include "preload/thread/drive.h"

#define BACKLOG_MAX 65535U

/* Linux queues one connection more than the backlog. */
int stream_listen(struct socket *socket, int fd, int backlog)
{
    const enum socket_stage stage = socket_status(socket).stage;
    if (socket->phase != SOCKET_UNCONNECTED)
        return -EINVAL;
    int error = socket_claim_port(socket, fd);
    if (!error)
        error = sheaf_listen(socket->handle, MIN((unsigned)backlog, BACKLOG_MAX - 1) + 1);
    if (error || !socket_is_on_wildcard(socket))
        return error;
    error = REAL(listen)(fd, backlog) < 0 ? -errno : file_watch_kernel(&socket->file, fd);
    if (error && stage == STAGE_IDLE)
        socket_renew(socket);
    return error;
}

/* The descriptor is made first, so that the connection stays queued after EMFILE. */
static int accept_own(struct socket *listener, struct sockaddr *address, socklen_t *length,
                      int flags)
{
    struct sheaf_socket *handle = NULL;
    struct sheaf_endpoint peer;
    const int fd = REAL(socket)(listener->family, SOCK_STREAM | flags, 0);
    if (fd < 0)
        return -errno;
    sheaf_accept(listener->handle, &handle);
    struct socket *accepted = socket_new(handle, listener->family, true);
    int error = -ENOMEM;
    if (accepted) {
        accepted->bound.address = listener->bound.address;
        accepted->bound.link = listener->bound.link;
        accepted->phase = SOCKET_CONNECTED;
        accepted->nonblocking = (flags & SOCK_NONBLOCK) != 0;
        options_inherit(accepted, listener);
        sheaf_socket_endpoints(handle, NULL, &peer);
        error = address ? address_export(&peer, accepted->family, address, length) : 0;
        if (!error)
            error = socket_attach(accepted, fd);
        file_release(&accepted->file);
    }
    if (error)
        REAL(close)(fd);
    return error ? error : fd;
}

int stream_accept(struct socket *listener, struct sockaddr *address, socklen_t *length, int flags)
{
    struct io_wait io_wait = {.timeout = OPTION_RECEIVE_TIMEOUT};
    if (flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC))
        return -EINVAL;
    int error = listener->is_stream ? 0 : -EOPNOTSUPP;
    for (; !error; error = socket_wait(listener, &io_wait)) {
        const struct socket_status status = socket_status(listener);
        if (status.stage != STAGE_LISTENING)
            return -EINVAL;
        /* This accept4() does not block: a connection waits there, and the lock keeps it for us. */
        if (socket_should_try_kernel(listener, status.readable, io_wait.driven)) {
            listener->kernel_first = false;
            return or_errno(REAL(accept4)(listener->file.kernel_fd, address, length, flags));
        }
        if (status.readable) {
            listener->kernel_first = true;
            return accept_own(listener, address, length, flags);
        }
    }
    return error;
}

/* Makes the socket as it was before it listened or connected. */
static int disconnect(struct socket *socket, int fd)
{
    const struct socket_status status = socket_status(socket);
    const bool was_open = status.stage == STAGE_CONNECTING ||
                          (status.stage == STAGE_CONNECTED &&
                           !(status.peer_ended && status.writing_shut && !status.unsent));
    const int error = status.stage == STAGE_IDLE ? 0 : socket_renew(socket);
    if (error)
        return error;
    if (socket->file.kernel_fd >= 0) {
        file_unwatch_kernel(&socket->file);
        REAL(shutdown)(fd, SHUT_RD);
    }
    if (socket->bound.port)
        socket_claim_port(socket, fd);
    if (was_open)
        socket->error = -ECONNRESET;
    if (options_include(&socket->options, OPTION_PEEK_OFFSET))
        socket->options.numbers[OPTION_PEEK_OFFSET] = -1;
    socket->phase = SOCKET_UNCONNECTED;
    socket->reading_shut = false;
    socket->writing_shut = false;
    socket_wake_all(socket);
    return 0;
}

static int start_connecting(struct socket *socket, int fd, const struct sockaddr *address,
                            socklen_t length)
{
    struct sheaf_endpoint peer;
    if (socket_status(socket).stage != STAGE_IDLE)
        return -EISCONN;
    int error = socket_import(socket, address, length, &peer);
    if (error)
        return error;
    if (!address_is_routed(&peer))
        return socket_leave_links(socket, &peer);
    if (!peer.port)
        return -ECONNREFUSED;
    if ((error = socket_prepare_route(socket, &peer)) ||
        (error = socket_connect_handle(socket, fd, &peer)))
        return error == -EADDRINUSE ? -EADDRNOTAVAIL : error;
    socket->phase = SOCKET_CONNECTING;
    socket->error = 0;
    socket->reading_shut = false;
    socket->writing_shut = false;
    return 0;
}

/* `unfinished` is the result if the handshake is still in progress. */
static int finish_connecting(struct socket *socket, int fd, int unfinished)
{
    struct io_wait io_wait = {.timeout = OPTION_SEND_TIMEOUT};
    struct socket_status status;
    while ((status = socket_status(socket)).stage == STAGE_CONNECTING) {
        const int error = socket_wait(socket, &io_wait);
        if (error)
            return error == -EAGAIN ? unfinished : error;
    }
    if (status.stage == STAGE_CONNECTED) {
        socket->phase = SOCKET_CONNECTED;
        return 0;
    }
    const int error = socket_take_error(socket);
    if (status.stage == STAGE_CLOSED || socket->phase == SOCKET_CONNECTING)
        disconnect(socket, fd);
    return error ? error : -ECONNABORTED;
}

int stream_connect(struct socket *socket, int fd, const struct sockaddr *address, socklen_t length)
{
    if (address_family(address, length) == AF_UNSPEC)
        return disconnect(socket, fd);
    if (socket->phase == SOCKET_CONNECTING)
        return finish_connecting(socket, fd, -EALREADY);
    if (socket->phase != SOCKET_UNCONNECTED)
        return socket->phase == SOCKET_CONNECTED ? -EISCONN : -EINVAL;
    const int error = start_connecting(socket, fd, address, length);
    if (error || socket->nonblocking)
        return error ? error : -EINPROGRESS;
    return finish_connecting(socket, fd, -EINPROGRESS);
}

int stream_connect_to_send(struct socket *socket, int fd, const struct msghdr *message, int flags)
{
    const int family = address_family(message->msg_name, message->msg_namelen);
    const bool was_nonblocking = socket->nonblocking;
    if (family == AF_UNSPEC)
        return -EOPNOTSUPP;
    if (!(flags & MSG_DONTWAIT))
        return stream_connect(socket, fd, message->msg_name, message->msg_namelen);
    socket->nonblocking = true;
    const int error = stream_connect(socket, fd, message->msg_name, message->msg_namelen);
    socket->nonblocking = was_nonblocking;
    return error;
}

int stream_shutdown(struct socket *socket, int fd, int how)
{
    drive_stack();
    const enum socket_stage stage = socket_status(socket).stage;
    if (stage == STAGE_LISTENING && how == SHUT_WR)
        return 0;
    if (stage == STAGE_LISTENING || stage == STAGE_CONNECTING)
        return disconnect(socket, fd);
    if (socket->phase == SOCKET_CONNECTING)
        socket->phase = stage == STAGE_CONNECTED ? SOCKET_CONNECTED : SOCKET_SHUT_AFTER_FAILURE;
    socket_mark_shut(socket, how);
    if (stage != STAGE_CONNECTED)
        return -ENOTCONN;
    if (how != SHUT_WR)
        stack_shut_reading(socket->handle);
    return how == SHUT_RD ? 0 : sheaf_shutdown(socket->handle);
}
