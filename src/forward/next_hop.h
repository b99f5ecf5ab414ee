/*
 * The router caches its next hops, each with its output link and link addresses, so that most
 * packets need neither the neighbour table nor a bridge's table. A collision costs those lookups.
 */
#ifndef FORWARD_NEXT_HOP_H
#define FORWARD_NEXT_HOP_H

#include "forward/frame.h"
#include "net/internal.h"

#define NEXT_HOP_CACHE_BITS 10

struct next_hop {
    const struct route *route;
    uint64_t host[2]; /* the destination, unless the route has a gateway */
    uint64_t generation;
    uint64_t expires;

    /* NULL if the next hop is unusable, or its link address or bridge port is not known yet. */
    struct link_queue *link;
    struct neighbour *neighbour; /* NULL if it is unusable, or the link has no addresses */
    uint32_t mtu;
    uint8_t addresses[2 * MAC_SIZE]; /* of the Ethernet header */
    enum drop_reason error;          /* if it is unusable: no route, link down or no memory */
};

struct next_hop_cache {
    struct net *net;
    struct next_hop entries[1U << NEXT_HOP_CACHE_BITS];
};

/* Fills in an entry whose route and host are set. It adds the neighbour, but sends nothing. */
void next_hop_resolve(struct next_hop *hop, const struct frame *frame);

/* The result holds until the next call. `fib_result` only spreads the routes over the cache. */
static inline const struct next_hop *next_hop_find(struct next_hop_cache *cache,
                                                   const struct route *route, uint32_t fib_result,
                                                   const struct frame *frame)
{
    uint64_t host[2] = {0, 0};
    if (!route_has_gateway(route) && frame->is_ipv6)
        memcpy(host, frame->ip + IPV6_DESTINATION_OFFSET, sizeof host);
    else if (!route_has_gateway(route))
        host[1] = load32(frame->ip + IPV4_DESTINATION_OFFSET);
    /* The FIB's results count up, so this hash keeps hundreds of gateways apart. */
    const uint64_t mixed = fib_result ^ host[0] ^ host[1] ^ host[1] >> 32;
    struct next_hop *hop =
        &cache->entries[mixed * UINT64_C(0x9e3779b97f4a7c15) >> (64 - NEXT_HOP_CACHE_BITS)];
    if (hop->route != route || hop->host[0] != host[0] || hop->host[1] != host[1] ||
        hop->generation != cache->net->generation || hop->expires <= cache->net->runtime->now) {
        hop->route = route;
        hop->host[0] = host[0];
        hop->host[1] = host[1];
        next_hop_resolve(hop, frame);
    }
    return hop;
}

#endif
