/*
 * Multicast Listener Discovery (MLDv2, falling back to version 1) reports the solicited-node groups
 * that neighbour discovery needs, for switches that snoop.
 */
#ifndef NET_MLD_H
#define NET_MLD_H

#include "net/input.h"

void mld_init(struct interface *interface);
bool mld_is_listening(const struct interface *interface, const struct ip_address *group);

/* Reports the address's solicited-node group. */
void mld_join(const struct local_address *local);

/* Leaves the group of an address that was removed, unless another address needs it. */
void mld_leave(struct interface *interface, const struct ip_address *address);

/* Gets a private copy of a query. Returns false if it is invalid. */
bool mld_input(const struct inbound *inbound, const uint8_t *bytes, size_t length);

#endif
