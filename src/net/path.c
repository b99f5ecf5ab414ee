/* Resolves a path: from a pair of addresses it finds the interface, source, next hop and MTU. */
#include <errno.h>

#include "net/internal.h"

struct first_hop {
    struct interface *interface;
    const struct ip_address *next_hop;
    const struct route *via; /* if the next hop is its gateway, which a redirect may replace */
};

static struct interface *only_interface(const struct net *net)
{
    if (net->interface_count != (net->loopback ? 2 : 1))
        return NULL;
    size_t slot = 0;
    while (!net->interfaces[slot] || net->interfaces[slot] == net->loopback)
        slot++;
    return net->interfaces[slot];
}

/* Such a group must not be seen on a link (RFC 4291 2.7). */
static bool is_within_node(const struct ip_address *group)
{
    return !ip_is_v4(group) && ipv6_group_scope(group) < IPV6_LINK_SCOPE;
}

/* One peer of a multipoint link must not draw another's traffic by advertising a route to it. */
static bool is_overruled(const struct route *route, const struct ip_address *remote)
{
    const struct interface *interface = route->interface;
    return route->key.is_advertised && interface->link->multipoint &&
           multipoint_find(interface->link->multipoint, remote) &&
           route_find_link(interface->net, remote, interface);
}

/* `source_interface` is that of the path's source address, or NULL if it has none yet. */
static struct first_hop find_first_hop(const struct net *net, const struct net_path *path,
                                       struct interface *source_interface)
{
    const struct ip_address *remote = &path->remote;
    const bool to_group = ip_is_multicast(remote) || ip_is_limited_broadcast(remote);
    if (to_group ? is_within_node(remote) : !ip_is_host(remote))
        return (struct first_hop){0};
    if (to_group || ip_is_link_local(remote)) {
        if (path->scope > NET_INTERFACES_MAX)
            return (struct first_hop){0};
        if (path->scope != 0)
            return (struct first_hop){net->interfaces[path->scope - 1], remote, NULL};
        struct interface *interface = source_interface ? source_interface : only_interface(net);
        if (interface || !to_group)
            return (struct first_hop){interface, remote, NULL};
    }
    const struct route *route = route_lookup(net, remote, source_interface);
    if (!route)
        return (struct first_hop){0};
    if (to_group || !route_has_gateway(route) || is_overruled(route, remote))
        return (struct first_hop){route->interface, remote, NULL};
    return (struct first_hop){route->interface, &route->key.gateway, route};
}

uint16_t net_path_link_mtu(const struct net_path *path)
{
    const uint32_t advertised = path->interface->advertised_mtu;
    uint32_t mtu = path->link->device->caps.mtu;
    if (advertised != 0 && !ip_is_v4(&path->remote))
        mtu = MIN(mtu, advertised);
    return (uint16_t)mtu;
}

/* `next_hop` is NULL for a broadcast or a group. */
static int finish(const struct net *net, struct net_path *path, struct interface *interface,
                  const struct ip_address *next_hop)
{
    path->interface = interface;
    path->link = link_toward(interface->link, next_hop);
    path->non_unicast = !next_hop;
    const uint32_t learnt = destination_mtu(net, &path->remote, path->scope);
    path->mtu = (uint16_t)MIN(net_path_link_mtu(path), learnt);
    path->generation = net->generation;
    return 0;
}

/*
 * With a loopback link, 127.0.0.0/8 and ::1 are ours. They are in no table, so that no other link
 * can send from them, or receive for them.
 */
static bool is_own(const struct net *net, const struct ip_address *address, uint16_t scope)
{
    return ip_is_loopback(address) || net_find_address(net, address, scope);
}

uint16_t loopback_scope(const struct net *net, const struct ip_address *a,
                        const struct ip_address *b)
{
    const struct local_address *local = net_find_address(net, ip_is_link_local(a) ? a : b, 0);
    return local ? local->interface->index : 0;
}

static int resolve_to_self(const struct net *net, struct net_path *path)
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
    if (!is_ipv4 && !interface_has_ipv6(net->loopback))
        return -ENETUNREACH;
    return finish(net, path, net->loopback, &path->remote);
}

static int resolve(struct net *net, struct net_path *path)
{
    const struct local_address *local = NULL;
    path->generation = 0;
    path->link = NULL;
    path->interface = NULL;
    path->neighbour = NULL;
    if (net->loopback && is_own(net, &path->remote, path->scope))
        return resolve_to_self(net, path);
    const bool has_source = !ip_is_unspecified(&path->local);
    if (has_source) {
        local = net_find_address(net, &path->local, path->scope);
        if (!(local || net_accepts_nonlocal(net, &path->local)) ||
            ip_is_v4(&path->local) != ip_is_v4(&path->remote))
            return -EADDRNOTAVAIL;
    }
    const struct first_hop hop = find_first_hop(net, path, local ? local->interface : NULL);
    if (!hop.interface || hop.interface == net->loopback ||
        (!ip_is_v4(&path->remote) && !interface_has_ipv6(hop.interface)) ||
        net_find_address(net, &path->remote, hop.interface->index))
        return -ENETUNREACH;
    if (!has_source) {
        local = interface_select_source(hop.interface, &path->remote, hop.next_hop);
        if (!local)
            return -EADDRNOTAVAIL;
        path->local = local->address;
    }
    if (local && ip_is_link_local(&local->address) && local->interface != hop.interface)
        return -EADDRNOTAVAIL;
    if (path->scope == 0)
        path->scope = interface_scope(hop.interface, &path->local, &path->remote);
    if (ip_is_multicast(&path->remote) || interface_is_broadcast(hop.interface, &path->remote))
        return finish(net, path, hop.interface, NULL);
    return finish(net, path, hop.interface,
                  hop.via ? destination_next_hop(hop.via, &path->remote) : hop.next_hop);
}

int net_path_resolve(struct net *net, struct net_path *path)
{
    return path->generation == net->generation ? 0 : resolve(net, path);
}

const struct ip_address *path_next_hop(const struct net *net, const struct net_path *path)
{
    if (path->link->device->is_loopback)
        return &path->remote;
    const struct first_hop hop = find_first_hop(net, path, path->interface);
    return hop.via ? destination_next_hop(hop.via, &path->remote) : hop.next_hop;
}

bool net_path_has_gateway(const struct net *net, const struct net_path *path)
{
    return !ip_equal(path_next_hop(net, path), &path->remote);
}

bool path_find_neighbour(struct net *net, struct net_path *path)
{
    path->neighbour = neighbour_find_or_add(path->interface, path_next_hop(net, path));
    /* Adding it may have evicted another neighbour, which does not affect this path. */
    path->generation = net->generation;
    return path->neighbour != NULL;
}

void net_path_confirm(struct net *net, struct net_path *path)
{
    struct neighbour *neighbour = path->neighbour;
    if (path->generation != net->generation || !neighbour)
        return;
    if (neighbour->state == NEIGHBOUR_REACHABLE)
        neighbour->trusted_until = net->runtime->now + path->interface->reachable_time;
    else
        neighbour_confirm(neighbour);
}

void net_path_lower_mtu(struct net *net, struct net_path *path, uint32_t mtu)
{
    const uint32_t floor = ip_is_v4(&path->remote) ? PATH_MTU_FLOOR_IPV4 : IPV6_MTU_MIN;
    mtu = MAX(mtu, floor);
    if (net_path_resolve(net, path) < 0 || mtu >= path->mtu)
        return;
    net_count(net, EVENT_PATH_MTU_LOWERED);
    destination_set_mtu(net, &path->remote, path->scope, mtu);
    /* This path knows it even if the cache had no memory. */
    path->mtu = (uint16_t)mtu;
    path->generation = net->generation;
}
