#include "net/internal.h"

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
    uint64_t expires;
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

static struct destination *oldest(const struct net *net)
{
    return destination_of(net->destinations.by_age.ends.next);
}

static void forget(struct net *net, struct destination *known)
{
    table_remove(&net->destinations.table, &known->entry);
    list_remove(&known->node);
    memory_release(&net->runtime->memory, known, sizeof *known);
    net_invalidate_paths(net);
    if (net->destinations.table.count == 0)
        net_disarm(net, &net->destinations.timer);
}

static void expire(struct timer *timer)
{
    struct net *net = CONTAINER_OF(timer, struct net, destinations.timer);
    while (net->destinations.table.count > 0) {
        struct destination *known = oldest(net);
        if (known->expires > net->runtime->now) {
            timer_arm(&net->runtime->timers, timer, known->expires);
            return;
        }
        forget(net, known);
    }
}

int destination_cache_init(struct net *net)
{
    list_init(&net->destinations.by_age);
    net->destinations.timer.fire = expire;
    return table_init(&net->destinations.table, &net->runtime->memory);
}

void destination_cache_destroy(struct net *net)
{
    while (net->destinations.table.count > 0)
        forget(net, oldest(net));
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
            forget(net, oldest(net));
        known->remote = *remote;
        known->key = key;
        table_insert(&cache->table, &known->entry, hash_of(net, remote, key));
    }
    known->expires = net->runtime->now + DESTINATION_LIFETIME;
    list_remove(&known->node);
    list_append(&cache->by_age, &known->node);
    timer_arm(&net->runtime->timers, &cache->timer, oldest(net)->expires);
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

void destination_set_next_hop(const struct route *route, const struct ip_address *remote,
                              const struct ip_address *next_hop)
{
    struct destination *known =
        renew(route->interface->net, remote, redirect_key(route->interface));
    if (!known)
        return;
    known->gateway = route->key.gateway;
    known->next_hop = *next_hop;
}

void destination_forget_redirects(const struct interface *interface,
                                  const struct ip_address *next_hop)
{
    LIST_EACH (node, &interface->net->destinations.by_age) {
        struct destination *known = destination_of(node);
        if (known->key == redirect_key(interface) &&
            (!next_hop || ip_equal(&known->next_hop, next_hop)))
            forget(interface->net, known);
    }
}
