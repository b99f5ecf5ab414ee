/*
 * Implements IPv6 neighbour discovery (NDP, RFC 4861) and duplicate address detection (RFC 4862).
 */
#ifndef NET_ND_H
#define NET_ND_H

#include "net/input.h"

/*
 * Gets a private copy of a neighbour, router or redirect message. Returns false if it is invalid.
 */
bool nd_input(const struct inbound *inbound, const uint8_t *bytes, size_t length);

/* Sets a message's checksum and sends it. */
void nd_send(struct interface *interface, const struct ip_address *source,
             const struct ip_address *destination, const uint8_t *bytes, size_t length);

/* A probe goes to the neighbour itself, and any other solicitation to its solicited-node group. */
void nd_solicit(struct interface *interface, const struct ip_address *target, bool is_probe);
void nd_solicit_routers(struct interface *interface);

void nd_detect_duplicate(const struct local_address *local);

/* Sends an unsolicited advertisement, which replaces the link address that others have cached. */
void nd_announce(const struct local_address *local);

#endif
