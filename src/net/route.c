#include <errno.h>

#include "net/internal.h"

static uint32_t hash_of(const struct net *net, const struct ip_address *prefix, unsigned length)
{
    return (uint32_t)net_hash(net, NET_HASH_ROUTE, prefix, length);
}

/* Returns the next route for this very prefix, or the first if `after` is NULL. */
static struct route *next_for(const struct net *net, const struct ip_address *prefix,
                              unsigned length, const struct route *after)
{
    struct table_node *entry = after ? table_find_next(&after->entry)
                                     : table_find(&net->routes.table, hash_of(net, prefix, length));
    for (; entry; entry = table_find_next(entry)) {
        struct route *route = CONTAINER_OF(entry, struct route, entry);
        if (route->key.length == length && ip_equal(&route->key.prefix, prefix))
            return route;
    }
    return NULL;
}

static void count_length(struct net *net, const struct route_key *key, bool added)
{
    struct route_lengths *lengths = &net->routes.lengths[!ip_is_v4(&key->prefix)];
    uint32_t *routes = &lengths->routes[key->length];
    net->routes.version++;
    *routes = added ? *routes + 1 : *routes - 1;
    if (*routes > 1)
        return;
    lengths->in_use_count = 0;
    for (unsigned length = IP_BITS + 1; length-- > 0;) {
        if (lengths->routes[length] > 0)
            lengths->in_use[lengths->in_use_count++] = (uint8_t)length;
    }
}

struct route *route_find(const struct interface *interface, const struct route_key *key)
{
    struct route *route = NULL;
    while ((route = next_for(interface->net, &key->prefix, key->length, route))) {
        if (route->interface == interface && route->key.is_advertised == key->is_advertised &&
            ip_equal(&route->key.gateway, &key->gateway))
            break;
    }
    return route;
}

int route_add(struct interface *interface, const struct route_key *key, struct route **added)
{
    struct net *net = interface->net;
    if (net->routes.table.count == ROUTES_MAX)
        return -ENOSPC;
    struct route *route = memory_allocate(&net->runtime->memory, sizeof *route);
    if (!route)
        return -ENOMEM;
    route->key = *key;
    route->interface = interface;
    list_append(key->is_advertised ? &interface->advertised_routes : &interface->configured_routes,
                &route->node);
    table_insert(&net->routes.table, &route->entry, hash_of(net, &key->prefix, key->length));
    count_length(net, key, true);
    net->routes.gateway_routes += route_has_gateway(route);
    net_invalidate_paths(net);
    *added = route;
    return 0;
}

void route_remove(struct route *route)
{
    struct net *net = route->interface->net;
    list_remove(&route->node);
    table_remove(&net->routes.table, &route->entry);
    count_length(net, &route->key, false);
    net->routes.gateway_routes -= route_has_gateway(route);
    net_invalidate_paths(net);
    memory_release(&net->runtime->memory, route, sizeof *route);
}

/* Compares two routes for one prefix. The order is total, so that the choice never flaps. */
static bool is_better(const struct route *a, const struct route *b,
                      const struct interface *preferred)
{
    if ((a->interface == preferred) != (b->interface == preferred))
        return a->interface == preferred;
    if (a->interface->link->device->up != b->interface->link->device->up)
        return a->interface->link->device->up;
    if (a->key.is_advertised != b->key.is_advertised)
        return b->key.is_advertised;
    if (a->key.is_advertised && route_has_gateway(a) != route_has_gateway(b))
        return route_has_gateway(b);
    if (a->failed_at != b->failed_at)
        return a->failed_at < b->failed_at;
    if (a->preference != b->preference)
        return a->preference > b->preference;
    if (a->interface != b->interface)
        return a->interface->index < b->interface->index;
    return memcmp(a->key.gateway.bytes, b->key.gateway.bytes, sizeof a->key.gateway.bytes) < 0;
}

const struct route *route_lookup(const struct net *net, const struct ip_address *destination,
                                 const struct interface *preferred)
{
    const struct route_lengths *lengths = &net->routes.lengths[!ip_is_v4(destination)];
    const struct route *best = NULL;
    for (size_t i = 0; i < lengths->in_use_count && (!best || best->failed_at != 0); i++) {
        const struct ip_address prefix = ip_prefix(destination, lengths->in_use[i]);
        const struct route *route = NULL;
        while ((route = next_for(net, &prefix, lengths->in_use[i], route))) {
            if (!best || (route->key.length == best->key.length ? is_better(route, best, preferred)
                                                                : route->failed_at == 0))
                best = route;
        }
    }
    return best;
}

/* It skips routes through a gateway, so that routes can be added in any order. */
struct interface *route_find_link(const struct net *net, const struct ip_address *address,
                                  const struct interface *wanted)
{
    const struct route_lengths *lengths = &net->routes.lengths[!ip_is_v4(address)];
    for (size_t i = 0; i < lengths->in_use_count; i++) {
        const struct ip_address prefix = ip_prefix(address, lengths->in_use[i]);
        const struct route *route = NULL;
        while ((route = next_for(net, &prefix, lengths->in_use[i], route))) {
            if (!route_has_gateway(route) && (!wanted || route->interface == wanted))
                return route->interface;
        }
    }
    return NULL;
}

void route_gateway_failed(struct interface *interface, const struct ip_address *gateway)
{
    LIST_EACH (node, &interface->advertised_routes) {
        if (ip_equal(&route_of(node)->key.gateway, gateway))
            route_of(node)->failed_at = interface->net->runtime->now;
    }
    net_invalidate_paths(interface->net);
}

int route_check_gateway(const struct interface *interface, const struct ip_address *gateway)
{
    if (interface->link->device->is_loopback || !ip_is_host(gateway) ||
        interface_find_address(interface, gateway) || interface_is_broadcast(interface, gateway))
        return -EINVAL;
    return ip_is_link_local(gateway) || route_find_link(interface->net, gateway, interface)
               ? 0
               : -ENETUNREACH;
}

int interface_add_route(struct interface *interface, const struct ip_address *prefix,
                        unsigned prefix_length, const struct ip_address *gateway)
{
    if (prefix_length > IP_BITS - ip_family_bits(prefix) ||
        (gateway && ip_is_v4(gateway) != ip_is_v4(prefix)))
        return -EINVAL;
    struct route_key key = {.length = (uint8_t)(prefix_length + ip_family_bits(prefix))};
    key.prefix = ip_prefix(prefix, key.length);
    if (gateway) {
        const int error = route_check_gateway(interface, gateway);
        if (error < 0)
            return error;
        key.gateway = *gateway;
    }
    struct route *route = NULL;
    return route_find(interface, &key) ? -EEXIST : route_add(interface, &key, &route);
}

int interface_add_exclusive_route(struct interface *interface, const struct ip_address *prefix,
                                  unsigned prefix_length, const struct ip_address *gateway)
{
    const struct route *other =
        next_for(interface->net, prefix, prefix_length + ip_family_bits(prefix), NULL);
    if (other && (other->interface != interface || !ip_equal(&other->key.gateway, gateway)))
        return -EADDRINUSE;
    return interface_add_route(interface, prefix, prefix_length, gateway);
}

int interface_set_gateway(struct interface *interface, const struct ip_address *gateway)
{
    const int error = interface_add_route(interface, gateway, 0, gateway);
    if (error < 0 && error != -EEXIST)
        return error;
    LIST_EACH (node, &interface->configured_routes) {
        const struct route_key *key = &route_of(node)->key;
        if (key->length == ip_family_bits(gateway) && ip_is_v4(&key->prefix) == ip_is_v4(gateway) &&
            route_has_gateway(route_of(node)) && !ip_equal(&key->gateway, gateway))
            route_remove(route_of(node));
    }
    return 0;
}
