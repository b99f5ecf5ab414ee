/* Keeps what the gateway knows of the host's network up to date while that changes. */
#ifndef GATEWAY_HOST_NETWORK_H
#define GATEWAY_HOST_NETWORK_H

#include "gateway/gateway.h"

struct host_network;

/* Before confinement. Where a sandbox forbids netlink sockets, `*host` is NULL. */
int host_network_new(struct gateway *gateway, struct host_network **host);

/* Copes with NULL. */
void host_network_free(struct host_network *host);

/*
 * Whether an address of the guests' own network has no use there, while the host has it or a
 * specific route to it. The gateway then answers for it, and it counts as outside.
 */
bool host_network_overlaps_at(const struct gateway *gateway, const struct sheaf_address *address);

#endif
