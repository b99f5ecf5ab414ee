/* Opens the host's sockets, and converts their addresses. */
#include "gateway/host/socket.h"

#include <errno.h>

#include "gateway/udp/nat.h"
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
    return (error == -EMFILE || error == -ENFILE) && nat_table_reclaim(gateway->datagrams);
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

bool host_socket_needs_outbound(const struct gateway *gateway, const struct sheaf_address *target)
{
    const struct outbound_binding *way = &gateway->settings.outbound[family_of(target)];
    const struct ip_address ip = address_to_ip(target);
    return (way->device || address_is_set(&way->source)) && !ip_is_loopback(&ip);
}

int host_socket_apply_binding(int fd, const struct outbound_binding *way)
{
    static const int on = 1;
    if (way->device &&
        setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &way->device, sizeof way->device))
        return -errno;
    if (!address_is_set(&way->source))
        return 0;
    union host_address name;
    const socklen_t length =
        host_address_from(&(struct sheaf_endpoint){.address = way->source}, &name);
    /* Or each connection would need a port that no other has, whatever their peers. */
    (void)setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
    return bind(fd, &name.any, length) ? -errno : 0;
}

int host_socket_bind_outbound(const struct gateway *gateway, int fd,
                              const struct sheaf_address *target)
{
    return host_socket_needs_outbound(gateway, target)
               ? host_socket_apply_binding(fd, &gateway->settings.outbound[family_of(target)])
               : 0;
}

bool host_socket_reserve(struct guest *guest)
{
    while (!fair_share_has_room(&guest->gateway->descriptors, guest->number)) {
        if (!nat_reclaim(guest->datagrams))
            return false;
    }
    return true;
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
