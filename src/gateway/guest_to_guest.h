/* Lets guests reach each other: the gateway does proxy ARP and NDP, and copies their packets. */
#ifndef GATEWAY_GUEST_TO_GUEST_H
#define GATEWAY_GUEST_TO_GUEST_H

#include "gateway/guest.h"

int guest_to_guest_start(struct guest *guest);

/* This and the calls below accept NULL. */
void guest_to_guest_free(struct guest_to_guest *port);

/* Whether the address is the guest's. It claims an IPv6 address that no guest has yet. */
bool guest_to_guest_claim(struct guest_to_guest *port, const struct sheaf_address *address);

/* Releases the guest's addresses, and tells the other guests that it has gone. */
void guest_to_guest_forget(struct guest_to_guest *port);

#endif
