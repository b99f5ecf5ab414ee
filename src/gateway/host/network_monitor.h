/* Watches the host's addresses and routes through netlink, and looks up its routes. */
#ifndef GATEWAY_HOST_NETWORK_MONITOR_H
#define GATEWAY_HOST_NETWORK_MONITOR_H

#include "gateway/state.h"

/* It is called after each change of the host's addresses or routes, before the observers. */
typedef void host_change_handler(struct gateway *gateway, const struct mnl_socket *netlink);

/* Call it before confinement. Where a sandbox forbids netlink sockets, `*host` is NULL. */
int host_network_new(struct gateway *gateway, host_change_handler *apply,
                     struct host_network **host);

/* Accepts NULL. */
void host_network_free(struct host_network *host);

/* Embed it. list_remove() ends its calls. */
struct host_observer {
    struct list_node node;
    void (*changed)(struct host_observer *observer);
};

/* It is called after each change of the host's addresses or routes. */
void host_network_observe(const struct gateway *gateway, struct host_observer *observer);

/* The index that the host's interface has now, or 0. Only an observer's call may ask. */
unsigned host_network_find_device(const struct gateway *gateway, const char name[IF_NAMESIZE]);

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
