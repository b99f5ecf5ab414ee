/*
 * In transparent mode the network layer acts for other hosts, as a gateway must. These calls make
 * it the link's IPv6 router, and send ICMP from other hosts' addresses. Each is described with its
 * counterpart in api/transparent.h. None of them flushes a link.
 */
#ifndef NET_TRANSPARENT_H
#define NET_TRANSPARENT_H

#include "api/transparent.h"
#include "net/net.h"

/* Each error answers one packet of a host on our own link, so the rate limit is high. */
#define TRANSPARENT_ICMP_RATE 100000 /* in a second */
#define TRANSPARENT_ICMP_BURST 4096

int transparent_set_link_local(struct interface *interface, const struct ip_address *address);
void transparent_advertise_router(struct interface *interface,
                                  const struct advertisement *advertisement);

void transparent_send_echo_reply(struct net *net, struct net_path *path, uint16_t id,
                                 uint16_t sequence, unsigned header_flags, struct packet *packet);
void transparent_send_icmp_error(struct net *net, const struct icmp_error_info *info);

#endif
