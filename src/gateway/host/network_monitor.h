/* Watches the host's addresses and routes through netlink, and looks up its routes. */
#ifndef GATEWAY_HOST_NETWORK_MONITOR_H
#define GATEWAY_HOST_NETWORK_MONITOR_H

#include "gateway/state.h"

/* Call it before confinement. Where a sandbox forbids netlink sockets, `netlink` stays NULL. */
int host_network_start(struct gateway *gateway);
void host_network_stop(struct gateway *gateway);

/*
 * Whether an address in the guests' subnet is unused there, while the host has it or a specific
 * route to it. The gateway then does proxy ARP and NDP for it, and it counts as external.
 */
bool host_network_overlaps_at(const struct gateway *gateway, const struct sheaf_address *address);

/* See host_routes_resolve(). Zeroed where netlink sockets are forbidden. */
struct host_route host_network_route_to(const struct gateway *gateway,
                                        const struct sheaf_address *address);

/* Like network_translate_client(), but such an address appears as itself. */
struct sheaf_address host_network_translate_client(const struct gateway *gateway,
                                                   enum family family,
                                                   const struct sheaf_address *client);

#endif
