/* Tells a guest that asks about its network: DHCP and router advertisements. */
#ifndef GATEWAY_AUTOCONF_SERVER_H
#define GATEWAY_AUTOCONF_SERVER_H

#include "gateway/guest.h"

int autoconf_server_new(struct guest *guest, struct lease **lease);

/* Copes with NULL. */
void autoconf_server_free(struct lease *lease);

/* Where published ports find the guest. */
struct sheaf_address autoconf_guest_address(const struct lease *lease, enum family family);

/* The guest has gone, and with it the IPv6 address that it chose. */
void autoconf_server_forget(struct lease *lease);

/* Its network has gained IPv6. */
void autoconf_server_start_ipv6(struct lease *lease);

#endif
