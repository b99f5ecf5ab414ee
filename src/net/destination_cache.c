#include "net/icmp.h"

#define IPV4_CODE_MAX 3 /* those for a network or a type of service count as for the host */
#define IPV4_GATEWAY_OFFSET 4

/* Marks a redirect's key. A host's path MTU and redirect are two entries, and age separately. */
#define KEY_REDIRECT 0x10000U

struct destination {
    struct table_node entry;
    struct list_node node;
    struct ip_address remote;
    uint32_t key; /* the scope of a path MTU, or the interface's index with KEY_REDIRECT */
    uint32_t mtu;
    struct ip_address gateway; /* a redirect holds only while the route has this one */
    struct ip_address next_hop;
    struct net *net;
    struct timer expiry;
};

static struct destination *destination_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct destination, node);
}

static uint32_t redirect_key(const struct interface *interface)
{
    return KEY_REDIRECT | interface->index;
}

static uint32_t hash_of(const struct net *net, const struct ip_address *remote, uint32_t key)
{
    return (uint32_t)net_hash(net, NET_HASH_DESTINATION, remote, key);
}

static struct destination *find(const struct net *net, const struct ip_address *remote,
                                uint32_t key)
{
    if (net->destinations.table.count == 0)
        return NULL;
    TABLE_EACH_MATCH (entry, &net->destinations.table, hash_of(net, remote, key)) {
        struct destination *known = CONTAINER_OF(entry, struct destination, entry);
        if (known->key == key && ip_equal(&known->remote, remote))
            return known;
    }
    return NULL;
}

static void forget(struct destination *known)
{
    struct net *net = known->net;
    net_disarm(net, &known->expiry);
    table_remove(&net->destinations.table, &known->entry);
    list_remove(&known->node);
    memory_release(&net->runtime->memory, known, sizeof *known);
    net_invalidate_paths(net);
}

static void expire(struct timer *timer)
{
    forget(CONTAINER_OF(timer, struct destination, expiry));
}

void destination_cache_destroy(struct net *net)
{
    LIST_EACH (node, &net->destinations.by_age)
        forget(destination_of(node));
    table_destroy(&net->destinations.table);
}

/* Finds or makes an entry, and starts its lifetime. NULL without memory. */
static struct destination *renew(struct net *net, const struct ip_address *remote, uint32_t key)
{
    struct destination_cache *cache = &net->destinations;
    struct destination *known = find(net, remote, key);
    if (!known) {
        known = memory_allocate(&net->runtime->memory, sizeof *known);
        if (!known)
            return NULL;
        if (cache->table.count == DESTINATIONS_MAX)
            forget(destination_of(list_first(&cache->by_age)));
        *known =
            (struct destination){.remote = *remote, .key = key, .net = net, .expiry.fire = expire};
        table_insert(&cache->table, &known->entry, hash_of(net, remote, key));
    }
    list_remove(&known->node);
    list_append(&cache->by_age, &known->node);
    net_arm(net, &known->expiry, DESTINATION_LIFETIME);
    net_invalidate_paths(net);
    return known;
}

uint32_t destination_mtu(const struct net *net, const struct ip_address *remote, uint16_t scope)
{
    const struct destination *known = find(net, remote, scope);
    return known ? known->mtu : UINT32_MAX;
}

void destination_set_mtu(struct net *net, const struct ip_address *remote, uint16_t scope,
                         uint32_t mtu)
{
    struct destination *known = renew(net, remote, scope);
    if (known)
        known->mtu = mtu;
}

const struct ip_address *destination_next_hop(const struct route *route,
                                              const struct ip_address *remote)
{
    const struct ip_address *gateway = &route->key.gateway;
    const struct destination *known =
        find(route->interface->net, remote, redirect_key(route->interface));
    return known && ip_equal(&known->gateway, gateway) ? &known->next_hop : gateway;
}

void destination_forget_redirects(const struct interface *interface,
                                  const struct ip_address *next_hop)
{
    LIST_EACH (node, &interface->net->destinations.by_age) {
        struct destination *known = destination_of(node);
        if (known->key == redirect_key(interface) &&
            (!next_hop || ip_equal(&known->next_hop, next_hop)))
            forget(known);
    }
}

/* ---- Redirects, which only a host follows (RFC 1122 3.2.2.2, RFC 4861 8) ---- */

/* Packets in flight draw more redirects from the old first hop, which is no error. */
static void ignore(const struct ip_info *ip_info)
{
    packet_drop(ip_info->interface->net->pool, NULL, DROP_ICMP_IGNORED);
}

/* Only the present first hop toward `remote` is believed. Returns whether the sender is that. */
static bool follow(const struct ip_info *ip_info, const struct ip_address *remote,
                   const struct ip_address *next_hop)
{
    const struct interface *interface = ip_info->interface;
    const struct route *route = route_lookup(interface->net, remote, interface);
    if (!route || route->interface != interface || !route_has_gateway(route) ||
        !ip_equal(destination_next_hop(route, remote), &ip_info->source)) {
        ignore(ip_info);
        return false;
    }
    struct destination *known = renew(interface->net, remote, redirect_key(interface));
    if (known) {
        known->gateway = route->key.gateway;
        known->next_hop = *next_hop;
    }
    return true;
}

bool redirect_input_ipv4(const struct ip_info *ip_info, const uint8_t *bytes, size_t length)
{
    const struct ip_address gateway = ip_from_v4(bytes + IPV4_GATEWAY_OFFSET);
    struct icmp_quote quote;
    if (!icmp_quote_parse(bytes + ICMP_HEADER_SIZE, length - ICMP_HEADER_SIZE, false, &quote)) {
        ignore(ip_info);
        return true;
    }
    if (bytes[1] > IPV4_CODE_MAX || ip_info->non_unicast ||
        !ip_equal(&quote.header.source, &ip_info->destination) ||
        !ip_is_host(&quote.header.destination))
        return false;
    /* A correct router may name a gateway of another subnet on the same link. */
    if (route_check_gateway(ip_info->interface, &gateway) < 0)
        ignore(ip_info);
    else
        follow(ip_info, &quote.header.destination, &gateway);
    return true;
}

bool redirect_input_ipv6(const struct ip_info *ip_info, const struct nd_message *message)
{
    const struct ip_address *target = &message->target;
    if (!ip_is_link_local(&ip_info->source) || ip_info->non_unicast ||
        ip_is_link_local(&message->destination) ||
        interface_find_address(ip_info->interface, target) ||
        !(ip_is_link_local(target) || ip_equal(target, &message->destination)))
        return false;
    if (follow(ip_info, &message->destination, target) && message->has_mac)
        neighbour_learn(ip_info->interface, target, &message->mac);
    return true;
}
