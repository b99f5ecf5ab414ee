/* Gives a guest's link the gateway's addresses, and does proxy ARP and NDP for other hosts. */
#ifndef GATEWAY_LINK_ADDRESSES_H
#define GATEWAY_LINK_ADDRESSES_H

#include "gateway/guest.h"

/* They last as long as the guest's stack. */
int link_addresses_add(struct guest *guest);

/* Adds the addresses of a family that the network has just gained. */
int link_addresses_add_family(const struct guest *guest, enum family family);

/* Whether the address looks on-link to the guest, but is really reached through the host. */
bool link_addresses_is_proxied(const struct guest *guest, const struct ip_address *ip);

#endif
