/* ARP (RFC 826) resolves IPv4 neighbours. It announces and defends our addresses (RFC 5227). */
#ifndef NET_ARP_H
#define NET_ARP_H

#include "net/internal.h"

/* Takes a whole frame. */
void arp_input(struct interface *interface, struct packet *packet, bool non_unicast);

/* Sends a request to `known`, or by broadcast if that is NULL. */
void arp_solicit(struct interface *interface, const struct ip_address *target,
                 const struct mac_address *known);
void arp_announce(const struct local_address *local);

#endif
