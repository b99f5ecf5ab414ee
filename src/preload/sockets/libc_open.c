/*
 * Replaces libc's calls that bind, connect, accept and shut down sockets, and that name their ends.
 */
#include "preload/fd/call.h"
#include "preload/sockets/adopt.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/stream.h"

EXPORT int bind(int fd, const struct sockaddr *address, socklen_t length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, socket_bind(socket_of(file), fd, address, length));
    const int adopted = adopt_by_binding(fd, address, length);
    return adopted ? (int)libc_result(MIN(adopted, 0)) : REAL(bind)(fd, address, length);
}

static int listen_on(struct socket *socket, int fd, int backlog)
{
    return socket->is_stream ? stream_listen(socket, fd, backlog) : -EOPNOTSUPP;
}

EXPORT int listen(int fd, int backlog)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, listen_on(socket_of(file), fd, backlog));
    const int adopted = adopt_by_listening(fd, backlog);
    return adopted ? (int)libc_result(MIN(adopted, 0)) : REAL(listen)(fd, backlog);
}

static int accept_from(struct socket *socket, struct sockaddr *address, socklen_t *length,
                       int flags)
{
    if (flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC))
        return -EINVAL;
    return socket->is_stream ? stream_accept(socket, address, length, flags) : -EOPNOTSUPP;
}

EXPORT int accept4(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE,
                     accept_from(socket_of(file), address, length, flags));
    return REAL(accept4)(fd, address, length, flags);
}

EXPORT int accept(int fd, struct sockaddr *address, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE, accept_from(socket_of(file), address, length, 0));
    return REAL(accept)(fd, address, length);
}

static int connect_to(struct socket *socket, int fd, const struct sockaddr *address,
                      socklen_t length)
{
    return socket->is_stream ? stream_connect(socket, fd, address, length)
                             : datagram_connect(socket, fd, address, length);
}

EXPORT int connect(int fd, const struct sockaddr *address, socklen_t length)
{
    if (!descriptor_is_socket(fd) && libc_result(adopt_to_connect(fd, address, length)) < 0)
        return -1;
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE, connect_to(socket_of(file), fd, address, length));
    return REAL(connect)(fd, address, length);
}

static int shut_down(struct socket *socket, int fd, int how)
{
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return -EINVAL;
    return socket->is_stream ? stream_shutdown(socket, fd, how) : datagram_shutdown(socket, how);
}

EXPORT int shutdown(int fd, int how)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, shut_down(socket_of(file), fd, how));
    return REAL(shutdown)(fd, how);
}

EXPORT int getsockname(int fd, struct sockaddr *address, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_NO_DATA,
                     socket_local_name(socket_of(file), fd, address, length));
    return REAL(getsockname)(fd, address, length);
}

EXPORT int getpeername(int fd, struct sockaddr *address, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_NO_DATA, socket_peer_name(socket_of(file), fd, address, length));
    return REAL(getpeername)(fd, address, length);
}
