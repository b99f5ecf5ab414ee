#include "forward/next_hop.h"

#include "api/switch.h"
#include "forward/bridge.h"

/* This often the neighbour is marked as in use, and its bridge port is looked up again. */
#define NEXT_HOP_LIFETIME MILLISECOND

/* A key has the FIB's result in the bits below these. */
#define KEY_ON_LINK (UINT64_C(1) << 22) /* the entry is for one destination only */
#define KEY_EPOCH_STEP (KEY_ON_LINK << 1)

_Static_assert(2 * ROUTES_MAX < KEY_ON_LINK, "a result fits a key");

void next_hop_cache_start_epoch(struct next_hop_cache *cache, const struct net *net)
{
    cache->epoch += KEY_EPOCH_STEP;
    cache->expires = net->runtime->now + NEXT_HOP_LIFETIME;
    cache->generation = net->generation;
}

/* Returns whether the neighbour's link address may be used. */
static bool find_neighbour(struct next_hop *hop, bool is_worker)
{
    hop->neighbour = is_worker ? neighbour_find(hop->interface, &hop->address)
                               : neighbour_find_or_add(hop->interface, &hop->address);
    if (!hop->neighbour)
        return false;
    memcpy(hop->addresses, hop->neighbour->mac.bytes, MAC_SIZE);
    memcpy(hop->addresses + MAC_SIZE, hop->interface->link->device->mac.bytes, MAC_SIZE);
    return is_worker ? hop->neighbour->trusted_until > hop->interface->net->runtime->now
                     : neighbour_use(hop->neighbour);
}

static struct link_queue *find_link(struct next_hop *hop, const struct frame *frame,
                                    const struct pool *worker_pool)
{
    const struct interface *interface = hop->interface;
    struct link_queue *link = interface->link;
    const struct pool *pool = worker_pool ? worker_pool : interface->net->pool;
    hop->error = frame->is_ipv6 && !interface_has_ipv6(interface) ? DROP_NO_ROUTE : DROP_LINK_DOWN;
    if (hop->error == DROP_NO_ROUTE || !link->device->up)
        return NULL;
    hop->error = DROP_NO_MEMORY;
    if (!link->device->bare_ip && !find_neighbour(hop, worker_pool != NULL))
        return NULL;
    const struct bridge *bridge = bridge_of_link(link);
    if (bridge)
        return fdb_lookup_link(&bridge->fdb, fdb_key(hop->addresses, 0), pool);
    return link->pool == pool ? link : NULL;
}

static void resolve(struct next_hop *hop, const struct route *route, const struct frame *frame,
                    const struct pool *worker_pool)
{
    *hop = (struct next_hop){
        .interface = route->interface,
        .address = route_has_gateway(route) ? route->key.gateway : frame_ip_destination(frame),
        .mtu = route->interface->link->device->caps.mtu,
    };
    hop->link = find_link(hop, frame, worker_pool);
    if (hop->link)
        hop->mtu = MIN(hop->mtu, hop->link->device->caps.mtu);
}

void next_hop_resolve(struct next_hop *hop, const struct route *route, const struct frame *frame)
{
    resolve(hop, route, frame, NULL);
}

const struct next_hop *next_hop_find_slowly(struct next_hop_cache *cache, const struct route *route,
                                            uint32_t fib_result, const struct frame *frame)
{
    uint64_t key = cache->epoch | fib_result;
    struct next_hop *hop = &cache->entries[fib_result % ARRAY_LENGTH(cache->entries)];
    if (!route_has_gateway(route)) {
        const struct ip_address host = frame_ip_destination(frame);
        const uint64_t mixed = fib_result ^ host.words[0] ^ host.words[1] ^ host.words[1] >> 32;
        hop = &cache->entries[mixed * UINT64_C(0x9e3779b97f4a7c15) >> (64 - NEXT_HOP_CACHE_BITS)];
        key |= KEY_ON_LINK;
        if (hop->key == key && ip_equal(&hop->address, &host))
            return hop;
    }
    resolve(hop, route, frame, cache->worker_pool);
    hop->key = hop->link ? key : 0;
    return hop;
}
