/*
 * The router forwards IPv4 (RFC 1812) and IPv6 (RFC 8200). Ordinary packets only read its tables.
 * This file handles the exceptions: options, expired hop limits, packets that exceed the MTU or
 * have no usable next hop, and the ICMP errors about them.
 */
#ifndef FORWARD_ROUTER_H
#define FORWARD_ROUTER_H

#include "forward/fib.h"
#include "forward/next_hop.h"

struct router {
    struct fib fib;
    struct next_hop_cache next_hops;
};

/* Takes the packet and returns true, unless it is for the router itself. */
bool router_input(struct router *router, struct interface *input, const struct frame *frame,
                  uint32_t fib_result, struct packet *packet);

#endif
