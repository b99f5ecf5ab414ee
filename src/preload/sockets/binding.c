/* Binds a socket to a local address and port, checks the route to a peer, and names both ends. */
#include <string.h>
#include <sys/stat.h>

#include "api/tcp_proxy.h"
#include "preload/fd/log.h"
#include "preload/shared/shared.h"
#include "preload/sockets/address.h"
#include "preload/sockets/links.h"
#include "preload/sockets/socket.h"
#include "preload/thread/drive.h"

/* These lie above Linux's ephemeral ports, so that none clashes with a wildcard socket's. */
#define HIGH_PORT_FIRST 61000U
#define HIGH_PORT_COUNT (65536U - HIGH_PORT_FIRST)
#define HIGH_PORT_TRIES 64
#define LINUX_PORT_FIRST 32768U

bool socket_is_on_wildcard(const struct socket *socket)
{
    return address_is_wildcard(&socket->bound.address);
}

static bool has_port(const struct socket *socket)
{
    struct sheaf_endpoint local;
    sheaf_socket_endpoints(socket->handle, &local, NULL);
    return local.port != 0;
}

static void allow_sharing(const struct socket *socket, bool allowed)
{
    stack_set_reuse_address(socket->handle, allowed && socket_option(socket, OPTION_REUSE_ADDRESS));
    stack_set_reuse_port(socket->handle, allowed && socket_option(socket, OPTION_REUSE_PORT));
}

/* A port that is chosen for the program must be free, although it may be shared later. */
static int bind_handle(const struct socket *socket, uint16_t port)
{
    struct sheaf_endpoint local = socket->bound;
    local.port = port;
    if (socket_option(socket, OPTION_IPV6_ONLY))
        stack_set_ipv6_only(socket->handle);
    allow_sharing(socket, socket->bound.port);
    const int error = sheaf_bind(socket->handle, &local);
    allow_sharing(socket, true);
    return error;
}

/* Each search goes on where the last one ended, and passes over the ports of connections. */
static int bind_within(const struct socket *socket, unsigned first, unsigned count, unsigned tries)
{
    static unsigned next;
    int error = -EADDRINUSE;
    next = next ? next : (unsigned)sheaf_now();
    for (unsigned i = 0; i < tries && error == -EADDRINUSE; i++) {
        const uint16_t port = (uint16_t)(first + next++ % count);
        if (!socket->is_stream || !stack_port_may_be_used(process_stack, port))
            error = bind_handle(socket, port);
    }
    return error;
}

/* IP_LOCAL_PORT_RANGE has the last port in its upper half. Either half may be 0 for Linux's own. */
static int bind_to_any_port(const struct socket *socket)
{
    const unsigned range = (unsigned)socket_option(socket, OPTION_PORT_RANGE);
    const unsigned first = range & UINT16_MAX ? range & UINT16_MAX : LINUX_PORT_FIRST;
    const unsigned count = MAX(range >> 16 ? range >> 16 : HIGH_PORT_FIRST - 1, first) - first + 1;
    int error = range ? -EADDRINUSE
                      : bind_within(socket, HIGH_PORT_FIRST, HIGH_PORT_COUNT, HIGH_PORT_TRIES);
    if (error == -EADDRINUSE)
        error = bind_within(socket, first, count, count);
    return error == -EADDRINUSE && !range ? bind_handle(socket, 0) : error;
}

static int bind_placeholder(const struct socket *socket, int fd)
{
    struct sockaddr_storage name;
    socklen_t length = sizeof name;
    address_export(&socket->bound, socket->family, (struct sockaddr *)&name, &length);
    if (socket_option(socket, OPTION_LATE_PORT))
        REAL(setsockopt)(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){0}, sizeof(int));
    return or_errno(REAL(bind)(fd, (struct sockaddr *)&name, length));
}

static int bind_to_kernels_port(const struct socket *socket, int fd)
{
    struct sheaf_endpoint name = {0};
    int error = address_of_kernel_socket(fd, &name);
    if (!error && !name.port && !(error = bind_placeholder(socket, fd)))
        error = address_of_kernel_socket(fd, &name);
    return error ? error : bind_handle(socket, name.port);
}

int socket_claim_port(struct socket *socket, int fd)
{
    if (has_port(socket))
        return 0;
    if (socket->bound.port)
        return bind_handle(socket, socket->bound.port);
    return socket_is_on_wildcard(socket) ? bind_to_kernels_port(socket, fd)
                                         : bind_to_any_port(socket);
}

/* A port that the stack chooses while it connects need only be free toward this peer. */
int socket_connect_handle(struct socket *socket, int fd, const struct sheaf_endpoint *peer)
{
    const bool is_free = !socket->bound.port && !socket_option(socket, OPTION_PORT_RANGE);
    if (is_free && socket_is_on_wildcard(socket))
        return sheaf_connect(socket->handle, peer);
    if (is_free && !has_port(socket) && socket_option(socket, OPTION_LATE_PORT))
        return stack_connect_as(socket->handle, &socket->bound, peer);
    const int error = socket_claim_port(socket, fd);
    return error ? error : sheaf_connect(socket->handle, peer);
}

int socket_import(const struct socket *socket, const struct sockaddr *address, socklen_t length,
                  struct sheaf_endpoint *endpoint)
{
    const bool is_ipv6 = socket->family == AF_INET6;
    const int error = address_import(address, length, endpoint);
    if (error)
        return error;
    if (address->sa_family != socket->family && (!is_ipv6 || socket->is_stream))
        return is_ipv6 && length == sizeof(struct sockaddr_in) ? -EINVAL : -EAFNOSUPPORT;
    if (socket_option(socket, OPTION_IPV6_ONLY) && sheaf_address_is_ipv4(&endpoint->address))
        return -ENETUNREACH;
    return 0;
}

int socket_refuse_kernels_address(int error, const struct sheaf_endpoint *endpoint)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    return log_error(error,
                     "%s is not on Sheaf's links, and a socket that has used them cannot go back "
                     "to the kernel; use a new socket, or give a link a gw=",
                     sheaf_address_format(&endpoint->address, text));
}

/* A socket that another process may hold must stay what it is. */
int socket_leave_links(struct socket *socket, const struct sheaf_endpoint *peer)
{
    if (!socket_is_on_wildcard(socket) || socket->is_relayed ||
        socket->file.fork_count != file_fork_count)
        return socket_refuse_kernels_address(-ENETUNREACH, peer);
    descriptors_return(&socket->file, -1, DESCRIPTOR_KERNEL);
    return -ERESTART;
}

static bool covers(const struct socket *socket, const struct socket *other)
{
    if (!socket_is_on_wildcard(socket))
        return !memcmp(&socket->bound.address, &other->bound.address, sizeof other->bound.address);
    if (other->family == AF_INET || sheaf_address_is_ipv4(&other->bound.address))
        return socket->family == AF_INET || !socket_option(socket, OPTION_IPV6_ONLY);
    return socket->family == AF_INET6;
}

/* SO_REUSEPORT joins only one user's sockets. With SO_REUSEADDR, UDP sockets need not match. */
static bool is_rival(const struct socket *other, const struct socket *socket)
{
    if (!other->has_owner || other->owner == socket->owner || other->is_stream != socket->is_stream)
        return false;
    struct sheaf_endpoint local;
    sheaf_socket_endpoints(other->handle, &local, NULL);
    return local.port == socket->bound.port && (covers(socket, other) || covers(other, socket)) &&
           (socket->is_stream || !socket_option(socket, OPTION_REUSE_ADDRESS) ||
            !socket_option(other, OPTION_REUSE_ADDRESS));
}

static bool another_user_has_port(struct socket *socket, int fd)
{
    struct stat status;
    socket->has_owner = socket_option(socket, OPTION_REUSE_PORT) && fstat(fd, &status) == 0;
    socket->owner = socket->has_owner ? status.st_uid : 0;
    return socket->has_owner && socket->bound.port && sockets_include(is_rival, socket);
}

/* The stack goes first, since the kernel's binding cannot be undone. */
static int bind_both(struct socket *socket, int fd)
{
    if (!socket->bound.port && socket_option(socket, OPTION_LATE_PORT))
        return 0;
    if (another_user_has_port(socket, fd))
        return -EADDRINUSE;
    if (socket->is_stream && socket->bound.port &&
        stack_connection_holds_port(socket->handle, &socket->bound))
        return -EADDRINUSE;
    int error = socket_claim_port(socket, fd);
    if (error || !socket_is_on_wildcard(socket))
        return error;
    if (socket->bound.port)
        error = bind_placeholder(socket, fd);
    if (!error && !socket->is_stream)
        error = file_watch_kernel(&socket->file, fd);
    if (error)
        socket_renew(socket);
    return error;
}

/* A stream that has ended and was read gives up a port that the program did not choose. */
static int release_ended_port(struct socket *socket)
{
    const struct socket_status status = socket_status(socket);
    if (status.stage != STAGE_CLOSED || status.readable)
        return 0;
    socket->reading_shut = true;
    socket->writing_shut = true;
    return socket_renew(socket);
}

int socket_bind(struct socket *socket, int fd, const struct sockaddr *address, socklen_t length)
{
    const struct sheaf_endpoint earlier = socket->bound;
    struct sheaf_endpoint local;
    int error = socket_import(socket, address, length, &local);
    if (error)
        return error == -ENETUNREACH ? -EINVAL : error;
    if (address->sa_family == socket->family && !earlier.port &&
        (error = release_ended_port(socket)))
        return error;
    if (address->sa_family != socket->family || has_port(socket) || earlier.port ||
        socket->phase == SOCKET_CONNECTED_IN_KERNEL)
        return -EINVAL;
    if (!address_is_wildcard(&local.address) && !address_is_own(&local))
        return socket_refuse_kernels_address(-EADDRNOTAVAIL, &local);
    socket->bound = local;
    error = bind_both(socket, fd);
    if (error) {
        socket->bound = earlier;
    } else if (!socket_is_on_wildcard(socket)) {
        file_unwatch_kernel(&socket->file);
        /* Linux sets this option when a socket binds to a specific IPv6 address. */
        socket->options.numbers[OPTION_IPV6_ONLY] = !sheaf_address_is_ipv4(&local.address);
    }
    return error;
}

int socket_prepare_route(struct socket *socket, const struct sheaf_endpoint *peer)
{
    const enum stack_route_type type = stack_route_type(process_stack, peer);
    if (type == ROUTE_TYPE_LOCAL)
        links_open_loopback();
    if (socket_option(socket, OPTION_DONT_ROUTE) && stack_route_has_gateway(process_stack, peer))
        return -ENETUNREACH;
    const bool may_broadcast = socket->is_stream || socket_option(socket, OPTION_BROADCAST);
    return type == ROUTE_TYPE_NON_UNICAST && !may_broadcast ? -EACCES : 0;
}

static int local_name(struct socket *socket, int fd, struct sockaddr *address, socklen_t *length)
{
    struct sheaf_endpoint local;
    if (socket->phase == SOCKET_CONNECTED_IN_KERNEL)
        return or_errno(REAL(getsockname)(fd, address, length));
    sheaf_socket_endpoints(socket->handle, &local, NULL);
    return address_export(local.port ? &local : &socket->bound, socket->family, address, length);
}

static int peer_name(struct socket *socket, int fd, struct sockaddr *address, socklen_t *length)
{
    struct sheaf_endpoint peer;
    if (socket->phase == SOCKET_CONNECTED_IN_KERNEL)
        return or_errno(REAL(getpeername)(fd, address, length));
    if (socket->is_stream ? socket_status(socket).stage != STAGE_CONNECTED
                          : socket->phase != SOCKET_CONNECTED)
        return -ENOTCONN;
    sheaf_socket_endpoints(socket->handle, NULL, &peer);
    return address_export(&peer, socket->family, address, length);
}

EXPORT int getsockname(int fd, struct sockaddr *address, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, local_name(socket, PLACEHOLDER, address, length));
    return SHARED_OR_REAL(getsockname, fd)(fd, address, length);
}

EXPORT int getpeername(int fd, struct sockaddr *address, socklen_t *length)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, peer_name(socket, PLACEHOLDER, address, length));
    return SHARED_OR_REAL(getpeername, fd)(fd, address, length);
}
