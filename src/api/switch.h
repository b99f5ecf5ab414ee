/* These calls make a stack a switch, which bridges and routes between its links. */
#ifndef API_SWITCH_H
#define API_SWITCH_H

#include <sheaf/core.h>

#include "base/address.h"

#define ROUTES_MAX ((size_t)1 << 20)

/*
 * Call it before the first link is added, or it fails with -EBUSY. A link of a switch sends nothing
 * until it has an address. A router forwards IP packets between its links.
 */
int stack_start_switching(struct sheaf_stack *stack, bool is_router);

/*
 * Makes a bridge on a switch. The bridge is a link, which is up while one of its ports is, and may
 * have addresses and routes. `mac` is zeros for a random one. Closing it releases its ports.
 */
int stack_add_bridge(struct sheaf_stack *stack, const struct mac_address *mac,
                     struct sheaf_link **link);

/* A port leaves when it is closed. -EINVAL unless it carries Ethernet and has no address. */
int stack_bridge_join(struct sheaf_link *link, struct sheaf_link *port);

/* Returns the smallest MTU among the bridge's ports that are up, or 0 if none is. */
uint32_t stack_bridge_mtu(const struct sheaf_link *link);

/*
 * Adds a route on the link whose network holds the gateway. `link` may be NULL unless the gateway
 * is link-local. It fails with -ENETUNREACH if there is no such link, -EINVAL for a gateway that
 * cannot be another host of the prefix's family, -EEXIST if the stack has this route, -EADDRINUSE
 * if it has another for the prefix, -ENOSPC beyond ROUTES_MAX, or -ENOMEM.
 */
int stack_add_route(struct sheaf_stack *stack, struct sheaf_link *link,
                    const struct ip_address *prefix, unsigned length,
                    const struct ip_address *gateway);

/* Compiles a router's routes now, so that the next packet need not wait for that. -ENOMEM. */
int stack_compile_routes(struct sheaf_stack *stack);

#endif
