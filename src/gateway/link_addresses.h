/* The addresses at which the gateway appears on a guest's link. */
#ifndef GATEWAY_LINK_ADDRESSES_H
#define GATEWAY_LINK_ADDRESSES_H

#include "gateway/guest.h"

/* They last as long as the guest's stack. */
int link_addresses_add(struct guest *guest);

/* For a family that is served only from now on. */
int link_addresses_add_family(const struct guest *guest, enum family family);

/* Whether the guest takes the address for one on its link, while it is reached through the host. */
bool link_addresses_is_proxied(const struct guest *guest, const struct ip_address *ip);

#endif
