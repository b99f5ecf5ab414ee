#include "preload/sockets/adopt.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "preload/fd/call.h"
#include "preload/launch/settings.h"
#include "preload/sockets/address.h"
#include "preload/sockets/links.h"
#include "preload/sockets/stream.h"
#include "preload/thread/drive.h"

/* A socket of the kernel's that could become ours. */
struct candidate {
    int fd;
    sa_family_t family;
    bool is_stream;
    bool ipv6_only;
    struct sheaf_endpoint name;
};

/* The bind() or listen() that must succeed for the socket to become ours. Both may be NULL. */
struct first_call {
    const struct sockaddr *address; /* to bind to */
    socklen_t length;
    const int *backlog;
};

/* Returns 0 if there is no such option. Of TCP_INFO it reads only the first byte, the state. */
static int kernel_option(int fd, int level, int name)
{
    int value = 0;
    socklen_t length = name == TCP_INFO && level == IPPROTO_TCP ? 1 : sizeof value;
    return REAL(getsockopt)(fd, level, name, &value, &length) < 0 ? 0 : value;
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
    const bool is_idle = candidate->is_stream
                             ? (protocol == IPPROTO_TCP || protocol == IPPROTO_MPTCP) &&
                                   kernel_option(fd, IPPROTO_TCP, TCP_INFO) == TCP_CLOSE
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

static int make_first_call(struct socket *socket, const struct candidate *candidate,
                           const struct first_call *first_call)
{
    const int fd = candidate->fd;
    socket->bound = candidate->name;
    socket->nonblocking = (REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK) != 0;
    options_adopt(socket, fd);
    if (first_call->address)
        return socket_bind(socket, fd, first_call->address, first_call->length);
    return first_call->backlog ? stream_listen(socket, fd, *first_call->backlog) : 0;
}

static int adopt_inside(const struct candidate *candidate, const struct first_call *first_call)
{
    struct sheaf_socket *handle = NULL;
    /* Another thread was quicker. */
    if (descriptor_is_socket(candidate->fd))
        return first_call->address ? -EINVAL : 1;
    int error = links_open();
    if (!error)
        error =
            sheaf_socket_new(process_stack, candidate->is_stream ? SHEAF_TCP : SHEAF_UDP, &handle);
    if (error)
        return error;
    struct socket *socket = socket_new(handle, candidate->family, candidate->is_stream);
    if (!socket)
        return -ENOMEM;
    error = make_first_call(socket, candidate, first_call);
    if (!error)
        error = socket_attach(socket, candidate->fd);
    file_release(&socket->file);
    return error ? error : 1;
}

static int adopt(const struct candidate *candidate, const struct first_call *first_call)
{
    preload_enter();
    const int result = adopt_inside(candidate, first_call);
    preload_leave();
    return result;
}

/* A TCP socket on the wildcard address may yet connect through the kernel, so listen() decides. */
int adopt_by_binding(int fd, const struct sockaddr *address, socklen_t length)
{
    struct sheaf_endpoint local;
    struct candidate candidate;
    if (address_import(address, length, &local) < 0)
        return 0;
    const bool is_wildcard = address_is_wildcard(&local.address);
    if ((!is_wildcard && !address_is_own(&local)) || !examine(fd, &candidate) ||
        (is_wildcard && (candidate.is_stream || address->sa_family != candidate.family ||
                         !links_serve(&candidate, &local.address))))
        return 0;
    return adopt(&candidate, &(struct first_call){.address = address, .length = length});
}

int adopt_by_listening(int fd, int backlog)
{
    struct candidate candidate;
    if (!examine(fd, &candidate) || !candidate.is_stream ||
        !links_serve(&candidate, &candidate.name.address))
        return 0;
    return adopt(&candidate, &(struct first_call){.backlog = &backlog});
}

/* An address that does not suit the socket is left for the kernel to refuse. */
static bool examine_for_peer(int fd, const struct sockaddr *address, socklen_t length,
                             struct candidate *candidate)
{
    struct sheaf_endpoint peer;
    if (address_import(address, length, &peer) < 0 || !address_is_routed(&peer) ||
        !examine(fd, candidate) || (candidate->ipv6_only && sheaf_address_is_ipv4(&peer.address)))
        return false;
    return address->sa_family == candidate->family ||
           (candidate->family == AF_INET6 && !candidate->is_stream);
}

int adopt_to_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    struct candidate candidate;
    return examine_for_peer(fd, address, length, &candidate)
               ? adopt(&candidate, &(struct first_call){0})
               : 0;
}

int adopt_to_send(int fd, const struct sockaddr *address, socklen_t length, int flags)
{
    struct candidate candidate;
    if (!examine_for_peer(fd, address, length, &candidate))
        return 0;
    /* As from a kernel with Fast Open turned off, after which programs call connect(). */
    if (candidate.is_stream)
        return flags & MSG_FASTOPEN ? -EOPNOTSUPP : 0;
    return adopt(&candidate, &(struct first_call){0});
}
