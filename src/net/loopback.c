/* Paths from the stack to itself. */
#include "net/loopback.h"

#include <errno.h>

#include "wire/prefix.h"

static bool is_own(const struct net *net, const struct ip_address *address, uint16_t scope)
{
    return ip_is_loopback(address) || net_find_address(net, address, scope);
}

bool loopback_carries(const struct net *net, const struct net_path *path)
{
    return net->loopback && is_own(net, &path->remote, path->scope);
}

uint16_t loopback_scope(const struct net *net, const struct ip_address *a,
                        const struct ip_address *b)
{
    const struct local_address *local = net_find_address(net, ip_is_link_local(a) ? a : b, 0);
    return local ? local->interface->index : 0;
}

int loopback_complete(const struct net *net, struct net_path *path)
{
    static const uint8_t localhost[IPV4_ADDRESS_SIZE] = {127, 0, 0, 1};
    const bool is_ipv4 = ip_is_v4(&path->remote);
    if (ip_is_unspecified(&path->local))
        path->local =
            is_ipv4 && ip_is_loopback(&path->remote) ? ip_from_v4(localhost) : path->remote;
    else if (ip_is_v4(&path->local) != is_ipv4 || !is_own(net, &path->local, path->scope))
        return -EADDRNOTAVAIL;
    if (path->scope == 0)
        path->scope = interface_scope(net->loopback, &path->local, &path->remote);
    return is_ipv4 || interface_has_ipv6(net->loopback) ? 0 : -ENETUNREACH;
}
