#include "gateway/host/socket.h"

#include <errno.h>
#include <linux/tcp.h>

#include "wire/prefix.h"

socklen_t host_address_from(const struct sheaf_endpoint *endpoint, union host_address *address)
{
    return (socklen_t)sheaf_endpoint_to_sockaddr(endpoint, &address->any, sizeof *address);
}

struct sheaf_endpoint host_address_endpoint(const union host_address *address)
{
    struct sheaf_endpoint endpoint = {0};
    sheaf_endpoint_from_sockaddr(&address->any, sizeof *address, &endpoint);
    return endpoint;
}

static bool made_room(struct gateway *gateway, int error)
{
    return (error == -EMFILE || error == -ENFILE) && gateway->reclaim_descriptor(gateway);
}

int host_socket_new(struct gateway *gateway, enum family family, int type, int protocol)
{
    int fd;
    do {
        fd = socket(family == FAMILY_IPV4 ? AF_INET : AF_INET6, type | SOCK_NONBLOCK | SOCK_CLOEXEC,
                    protocol);
        fd = fd < 0 ? -errno : fd;
    } while (made_room(gateway, fd));
    return fd;
}

int host_socket_accept(struct gateway *gateway, int listener, union host_address *client)
{
    int fd;
    do {
        socklen_t length = sizeof *client;
        fd = accept4(listener, &client->any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
        fd = fd < 0 ? -errno : fd;
    } while (made_room(gateway, fd));
    return fd;
}

int host_socket_bind(int fd, const struct sheaf_endpoint *local)
{
    union host_address name;
    const socklen_t length = host_address_from(local, &name);
    return bind(fd, &name.any, length) ? -errno : 0;
}

int host_socket_connect(int fd, const struct sheaf_endpoint *remote, uint32_t scope)
{
    union host_address name;
    const socklen_t length = host_address_from(remote, &name);
    if (name.any.sa_family == AF_INET6)
        name.ipv6.sin6_scope_id = scope;
    return connect(fd, &name.any, length) && errno != EINPROGRESS ? -errno : 0;
}

struct sheaf_endpoint host_socket_name(int fd)
{
    union host_address name = {0};
    socklen_t length = sizeof name;
    (void)getsockname(fd, &name.any, &length);
    return host_address_endpoint(&name);
}

bool host_socket_needs_outbound(const struct gateway *gateway, const struct sheaf_address *target)
{
    const struct outbound_binding *outbound = &gateway->settings.outbound[family_of(target)];
    const struct ip_address ip = address_to_ip(target);
    return (outbound->device || address_is_set(&outbound->source)) && !ip_is_loopback(&ip);
}

int host_socket_apply_binding(int fd, const struct outbound_binding *outbound)
{
    if (outbound->device &&
        !host_socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)outbound->device))
        return -errno;
    if (!address_is_set(&outbound->source))
        return 0;
    /* Otherwise each connection would need a port that no other has, whatever their peers. */
    host_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return host_socket_bind(fd, &(struct sheaf_endpoint){.address = outbound->source});
}

int host_socket_bind_outbound(const struct gateway *gateway, int fd,
                              const struct sheaf_address *target)
{
    return host_socket_needs_outbound(gateway, target)
               ? host_socket_apply_binding(fd, &gateway->settings.outbound[family_of(target)])
               : 0;
}

int host_socket_get(int fd, int option)
{
    int value = 0;
    socklen_t length = sizeof value;
    (void)getsockopt(fd, SOL_SOCKET, option, &value, &length);
    return value;
}

bool host_socket_tcp_info(int fd, struct tcp_info *info)
{
    socklen_t length = sizeof *info;
    *info = (struct tcp_info){0};
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &length) == 0;
}

void host_socket_reset_on_close(int fd, bool reset)
{
    const struct linger linger = {.l_onoff = reset};
    (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

size_t host_socket_queued(int fd, unsigned long request)
{
    int length = 0;
    return ioctl(fd, request, &length) ? 0 : (size_t)length;
}

ptrdiff_t host_socket_send(int fd, const struct sheaf_span *spans, size_t count)
{
    struct iovec vector[HOST_SPANS_MAX];
    for (size_t i = 0; i < count; i++)
        vector[i] = (struct iovec){(void *)spans[i].data, spans[i].length};
    const struct msghdr message = {.msg_iov = vector, .msg_iovlen = count};
    const ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}
