/*
 * Replaces libc's calls that bind, connect, accept and shut down sockets. A socket is the kernel's
 * until an address in one of these calls shows that Sheaf must adopt it.
 */
#include <fcntl.h>
#include <netinet/tcp.h>

#include "preload/fd/holders.h"
#include "preload/launch/settings.h"
#include "preload/shared/client.h"
#include "preload/shared/shared.h"
#include "preload/sockets/address.h"
#include "preload/sockets/datagram.h"
#include "preload/sockets/links.h"
#include "preload/sockets/sigio.h"
#include "preload/sockets/socket.h"
#include "preload/sockets/stream.h"
#include "preload/thread/drive.h"
#include "preload/wait/registrations.h"

/* A socket of the kernel's that could become ours. */
struct candidate {
    int fd;
    sa_family_t family;
    bool is_stream;
    bool ipv6_only;
    struct sheaf_endpoint name;
    /* The bind() or listen() that must succeed for it to become ours. Both may be NULL. */
    const struct sockaddr *bind_address;
    socklen_t bind_length;
    const int *backlog;
    bool claims_port; /* the kernel has bound it, and the links are to serve that port too */
};

static bool is_closed_stream(int fd)
{
    uint8_t state = 0;
    REAL(getsockopt)(fd, IPPROTO_TCP, TCP_INFO, &state, &(socklen_t){sizeof state});
    return state == TCP_CLOSE;
}

/* Returns false for a socket that is in use, or bound to an address or a device of the kernel's. */
static bool examine(int fd, struct candidate *candidate)
{
    if (preload_is_inside())
        return false;
    const int family = kernel_option(fd, SOL_SOCKET, SO_DOMAIN);
    if (family != AF_INET && family != AF_INET6)
        return false;
    const int type = kernel_option(fd, SOL_SOCKET, SO_TYPE);
    const int protocol = kernel_option(fd, SOL_SOCKET, SO_PROTOCOL);
    *candidate = (struct candidate){
        .fd = fd,
        .family = (sa_family_t)family,
        .is_stream = type == SOCK_STREAM,
        .ipv6_only = family == AF_INET6 && kernel_option(fd, IPPROTO_IPV6, IPV6_V6ONLY),
    };
    const bool is_idle =
        candidate->is_stream
            ? (protocol == IPPROTO_TCP || protocol == IPPROTO_MPTCP) && is_closed_stream(fd)
            : type == SOCK_DGRAM && protocol == IPPROTO_UDP;
    return is_idle && !kernel_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX) &&
           address_of_kernel_socket(fd, &candidate->name) == 0 &&
           address_is_wildcard(&candidate->name.address);
}

static bool links_serve(const struct candidate *candidate, const struct sheaf_address *wildcard)
{
    return (!candidate->ipv6_only && settings_have_family(AF_INET)) ||
           (!sheaf_address_is_ipv4(wildcard) && settings_have_family(AF_INET6));
}

static int adopt_inside(const struct candidate *candidate)
{
    const int fd = candidate->fd;
    struct sheaf_socket *handle = NULL;
    /* Another thread was quicker. */
    if (descriptor_is_socket(fd))
        return candidate->bind_address ? -EINVAL : 0;
    int error = links_open();
    /* A child may have ended just now, and with it the last hold on a port. */
    if (!error && (candidate->bind_address || candidate->backlog || candidate->claims_port))
        holders_check();
    if (!error)
        error =
            sheaf_socket_new(process_stack, candidate->is_stream ? SHEAF_TCP : SHEAF_UDP, &handle);
    if (error)
        return error;
    struct socket *socket = socket_new(handle, candidate->family, candidate->is_stream);
    if (!socket)
        return -ENOMEM;
    /* A new UDP socket reports that it is writable, which must not be an edge for epoll. */
    if (!candidate->is_stream)
        drive_stack();
    socket->bound = candidate->name;
    const int flags = REAL(fcntl)(fd, F_GETFL);
    socket->nonblocking = (flags & O_NONBLOCK) != 0;
    error = options_adopt(socket, fd);
    if (!error && candidate->bind_address)
        error = socket_bind(socket, fd, candidate->bind_address, candidate->bind_length);
    else if (!error && candidate->backlog)
        error = stream_listen(socket, fd, *candidate->backlog);
    else if (!error && candidate->claims_port && !(error = socket_claim_port(socket, fd)))
        error = file_watch_kernel(&socket->file, fd);
    if (!error)
        error = sigio_adopt(socket, fd, flags);
    if (!error)
        error = socket_attach(socket, fd);
    file_release(&socket->file);
    return error;
}

/* Returns 0, LINKS_ELSEWHERE, or -1 with errno set. */
static int adopt(const struct candidate *candidate)
{
    return (int)libc_result(RUN_INSIDE(adopt_inside(candidate)));
}

int socket_adopt_bound(int fd)
{
    struct candidate candidate;
    if (!examine(fd, &candidate) || candidate.is_stream || !candidate.name.port)
        return (int)libc_result(-EINVAL);
    candidate.claims_port = true;
    return adopt(&candidate);
}

EXPORT int socket(int family, int type, int protocol)
{
    const int fd = REAL(socket)(family, type, protocol);
    type &= ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && (family == AF_INET || family == AF_INET6) &&
        (type == SOCK_STREAM || type == SOCK_DGRAM) && !preload_is_inside() &&
        settings_get()->spec_count) {
        registrations_clear(fd);
        descriptor_set_movability(fd, type == SOCK_STREAM ? MOVABLE_STREAM : MOVABLE_DATAGRAM);
    }
    return fd;
}

/* Takes and returns the result of a call that gives a socket an address of the kernel's. */
static int leave_to_kernel(int fd, int result)
{
    if (result == 0 || errno == EINPROGRESS)
        descriptor_set_movability(fd, IMMOVABLE);
    return result;
}

/* Whether adopt() failed for that reason. On the wildcard address, the kernel then serves alone. */
static bool has_lacking_option(int result)
{
    return result < 0 && errno == ENOPROTOOPT;
}

/* The port may be that of a wildcard socket whose last close the stack has yet to notice. */
static int bind_in_kernel(int fd, const struct sockaddr *address, socklen_t length,
                          bool is_wildcard)
{
    const int result = REAL(bind)(fd, address, length);
    if (result == 0 || errno != EADDRINUSE || preload_is_inside() || !settings_get()->spec_count ||
        shared_has_filter)
        return result;
    preload_enter();
    if (process_stack)
        holders_check();
    else if (!is_wildcard || client_open() == 0)
        shared_catch_up();
    preload_leave();
    return REAL(bind)(fd, address, length);
}

/* A TCP socket on the wildcard address may yet connect through the kernel, so listen() decides. */
EXPORT int bind(int fd, const struct sockaddr *address, socklen_t length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, socket_bind(socket, PLACEHOLDER, address, length));
    if (descriptor_is_shared(fd))
        return shared_bind(fd, address, length);
    struct sheaf_endpoint local;
    struct candidate candidate;
    if (address_import(address, length, &local) < 0)
        return REAL(bind)(fd, address, length);
    const bool is_wildcard = address_is_wildcard(&local.address);
    if (!is_wildcard && !address_is_own(&local))
        return leave_to_kernel(fd, bind_in_kernel(fd, address, length, false));
    if (!examine(fd, &candidate) ||
        (is_wildcard && (candidate.is_stream || address->sa_family != candidate.family ||
                         !links_serve(&candidate, &local.address))))
        return bind_in_kernel(fd, address, length, is_wildcard);
    candidate.bind_address = address;
    candidate.bind_length = length;
    const int result = adopt(&candidate);
    if (is_wildcard && has_lacking_option(result))
        return leave_to_kernel(fd, REAL(bind)(fd, address, length));
    if (result != LINKS_ELSEWHERE || !is_wildcard)
        return result == LINKS_ELSEWHERE ? shared_bind(fd, address, length) : result;
    /* The kernel must judge the port by this process's rights. */
    return bind_in_kernel(fd, address, length, true) < 0 ? -1 : shared_adopt(fd, NULL, 0);
}

EXPORT int listen(int fd, int backlog)
{
    /* Another process that had the same bound socket may have listened first. */
    if (descriptor_kind(fd) == DESCRIPTOR_KERNEL && !process_stack && !preload_is_inside() &&
        settings_get()->spec_count && descriptor_is_marked(fd))
        descriptor_set_foreign(fd, DESCRIPTOR_INHERITED);
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN,
                     socket->is_stream ? stream_listen(socket, PLACEHOLDER, backlog) : -EOPNOTSUPP);
    if (descriptor_is_shared(fd))
        return shared_listen(fd, backlog);
    struct candidate candidate;
    if (!examine(fd, &candidate) || !candidate.is_stream ||
        !links_serve(&candidate, &candidate.name.address))
        return leave_to_kernel(fd, REAL(listen)(fd, backlog));
    candidate.backlog = &backlog;
    const int result = adopt(&candidate);
    if (has_lacking_option(result))
        return leave_to_kernel(fd, REAL(listen)(fd, backlog));
    return result == LINKS_ELSEWHERE ? shared_listen(fd, backlog) : result;
}

/* An address that does not suit the socket is left for the kernel to refuse. */
static bool examine_for_peer(int fd, const struct sockaddr *address, socklen_t length,
                             struct candidate *candidate)
{
    struct sheaf_endpoint peer;
    if (descriptor_is_known(fd) || address_import(address, length, &peer) < 0 ||
        !address_is_routed(&peer) || !examine(fd, candidate) ||
        (candidate->ipv6_only && sheaf_address_is_ipv4(&peer.address)))
        return false;
    return address->sa_family == candidate->family ||
           (candidate->family == AF_INET6 && !candidate->is_stream);
}

bool socket_adopt_to_send(int fd, const struct sockaddr *address, socklen_t length, int flags)
{
    struct candidate candidate;
    if (!examine_for_peer(fd, address, length, &candidate))
        return true;
    if (candidate.is_stream && !(flags & MSG_FASTOPEN))
        return true;
    const int result = adopt(&candidate);
    if (result != LINKS_ELSEWHERE)
        return result == 0;
    return (candidate.is_stream ? shared_connect : shared_adopt)(fd, address, length) == 0;
}

EXPORT int accept4(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE, stream_accept(socket, address, length, flags));
    return SHARED_OR_REAL(accept4, fd)(fd, address, length, flags);
}

EXPORT int accept(int fd, struct sockaddr *address, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE, stream_accept(socket, address, length, 0));
    return descriptor_is_shared(fd) ? shared_accept4(fd, address, length, 0)
                                    : REAL(accept)(fd, address, length);
}

EXPORT int connect(int fd, const struct sockaddr *address, socklen_t length)
{
    struct candidate candidate;
    const int adopted = examine_for_peer(fd, address, length, &candidate) ? adopt(&candidate) : 0;
    if (adopted < 0)
        return -1;
    RETURN_IF_SOCKET(int, fd, CALL_CANCELLABLE,
                     (socket->is_stream ? stream_connect : datagram_connect)(socket, PLACEHOLDER,
                                                                             address, length));
    if (adopted == LINKS_ELSEWHERE || descriptor_is_shared(fd))
        return shared_connect(fd, address, length);
    const int result = REAL(connect)(fd, address, length);
    return result == 0 && address->sa_family == AF_UNSPEC ? 0 : leave_to_kernel(fd, result);
}

static int shut_down(struct socket *socket, int fd, int how)
{
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return -EINVAL;
    if (socket->is_stream)
        return stream_shutdown(socket, fd, how);
    socket_mark_shut(socket, how);
    return socket->phase == SOCKET_UNCONNECTED ? -ENOTCONN : 0;
}

EXPORT int shutdown(int fd, int how)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, shut_down(socket, PLACEHOLDER, how));
    return SHARED_OR_REAL(shutdown, fd)(fd, how);
}
