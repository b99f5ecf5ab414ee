/*
 * What a net that stands in for the world leaves to its steward: echoes, and being the router that
 * the hosts on its link discover (RFC 4861 6.2).
 */
#ifndef NET_TRANSPARENT_H
#define NET_TRANSPARENT_H

#include "api/transparent.h"
#include "net/net.h"

/* NULL ends each. With a link steward, the interface is a router and believes no other. */
void transparent_set_datagram_handler(struct net *net, struct datagram_handler *steward);
void transparent_set_router_handler(struct interface *interface, struct router_handler *steward);
void transparent_set_proxy_handler(struct interface *interface, struct proxy_handler *steward);

/* Puts this in place of the generated one, which differs from stack to stack. */
int transparent_set_link_local(struct interface *interface, const struct ip_address *address);

/* Takes the data of an echo reply, and sends it along a path that was just resolved. */
void transparent_send_echo_reply(struct net *net, struct net_path *path, uint16_t id,
                                 uint16_t sequence, unsigned header_flags, struct packet *packet);

/* Tells all hosts, with the link's MTU. */
void transparent_advertise_router(struct interface *interface,
                                  const struct advertisement *advertisement);

/* Whether a host on the link is known to have this address. If not, the link is asked. */
bool transparent_resolve_neighbour(struct interface *interface, const struct ip_address *address);

/* Asks whether a host has this IPv6 address. If so, it will be heard. */
void transparent_solicit_neighbour(struct interface *interface, const struct ip_address *address);

#endif
