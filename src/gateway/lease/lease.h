/* Tells a guest that asks about its network: DHCP and router advertisements. */
#ifndef GATEWAY_LEASE_LEASE_H
#define GATEWAY_LEASE_LEASE_H

#include "gateway/guest.h"

int lease_new(struct guest *guest, struct lease **lease);

/* Copes with NULL. */
void lease_free(struct lease *lease);

/* Where published ports find the guest. */
struct sheaf_address lease_guest_address(const struct lease *lease, enum family family);

/* The guest has gone, and with it the IPv6 address that it chose. */
void lease_forget(struct lease *lease);

/* Its network has gained IPv6. */
void lease_start_ipv6(struct lease *lease);

#endif
