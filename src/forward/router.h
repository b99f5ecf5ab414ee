/*
 * The router forwards IPv4 (RFC 1812) and IPv6 (RFC 8200). Ordinary packets only read its tables.
 * router.c handles the exceptions: options, expired hop limits, packets that exceed the MTU or
 * have no usable next hop, and the ICMP errors about them.
 */
#ifndef FORWARD_ROUTER_H
#define FORWARD_ROUTER_H

#include "forward/next_hop.h"

struct router {
    struct net *net;
    struct fib fib;
    struct next_hop_cache next_hops;
};

/* Compiles the routes. Fails as fib_compile() does. */
int router_compile(struct router *router);

/* Brings the FIB and the cached next hops up to date, before a batch of lookups. */
static inline void router_refresh(struct router *router)
{
    if (router->fib.version != router->net->routes.version)
        (void)router_compile(router);
    next_hop_cache_refresh(&router->next_hops, router->net);
}

/* Takes the packet and returns true, unless it is for the router itself. */
bool router_input(struct router *router, struct interface *input, const struct frame *frame,
                  uint32_t fib_result, struct packet *packet);

#endif
