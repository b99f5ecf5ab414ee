/*
 * The router forwards IPv4 (RFC 1812) and IPv6 (RFC 8200). Ordinary packets only read its tables.
 * router.c handles the exceptions: options, expired hop limits, packets that exceed the MTU or
 * have no usable next hop, and the ICMP errors about them.
 */
#ifndef FORWARD_ROUTER_H
#define FORWARD_ROUTER_H

#include "forward/fib.h"
#include "forward/frame.h"
#include "net/internal.h"

#define NEXT_HOP_CACHE_BITS 10

/*
 * Next hops are cached with their output link and link addresses, so that most packets need neither
 * the neighbour table nor a bridge's table. A collision costs only those lookups.
 */
struct next_hop {
    const struct route *route;
    struct ip_address address; /* the route's gateway, or else the destination */
    uint64_t generation;
    uint64_t expires;

    /* NULL if the next hop is unusable, or its link address or bridge port is not known yet. */
    struct link_queue *link;
    struct neighbour *neighbour; /* NULL if it is unusable, or the link has no addresses */
    uint32_t mtu;
    uint8_t addresses[2 * MAC_SIZE]; /* of the Ethernet header */
    enum drop_reason error;          /* if it is unusable: no route, link down or no memory */
};

struct router {
    struct net *net;
    struct fib fib;
    struct next_hop next_hops[1U << NEXT_HOP_CACHE_BITS];
};

/* Fills in an entry for this frame. It adds the neighbour, but sends nothing. */
void next_hop_resolve(struct next_hop *hop, const struct route *route, const struct frame *frame);

/* The result holds until the next call. The FIB's results count up, so they make a good index. */
static inline const struct next_hop *next_hop_find(struct router *router, const struct route *route,
                                                   uint32_t fib_result, const struct frame *frame)
{
    struct next_hop *hop = &router->next_hops[fib_result % ARRAY_LENGTH(router->next_hops)];
    if (!route_has_gateway(route)) {
        const struct ip_address host = frame_ip_destination(frame);
        const uint64_t mixed = fib_result ^ host.words[0] ^ host.words[1] ^ host.words[1] >> 32;
        hop =
            &router->next_hops[mixed * UINT64_C(0x9e3779b97f4a7c15) >> (64 - NEXT_HOP_CACHE_BITS)];
        if (!ip_equal(&hop->address, &host))
            hop->route = NULL;
    }
    if (hop->route != route || hop->generation != router->net->generation ||
        hop->expires <= router->net->runtime->now)
        next_hop_resolve(hop, route, frame);
    return hop;
}

/* Takes the packet and returns true, unless it is for the router itself. */
bool router_input(struct router *router, struct interface *input, const struct frame *frame,
                  uint32_t fib_result, struct packet *packet);

#endif
