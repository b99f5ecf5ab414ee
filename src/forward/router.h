/* Forwarding IPv4 (RFC 1812) and IPv6 (RFC 8200). */
#ifndef FORWARD_ROUTER_H
#define FORWARD_ROUTER_H

#include "net/net.h"

/* -ENOMEM. */
int router_start(struct net *net);

/* Copes with a net that does not route. */
void router_stop(struct net *net);

/* Compiles the routes now, which else the first packet after a change waits for. -ENOMEM. */
int router_prepare(struct net *net);

/* Takes up to SWITCH_BATCH frames. What is not to be forwarded goes to host_input(). */
void router_input(struct interface *interface, struct packet **frames, size_t count);

/* Tells the sender of a forwarded Ethernet frame that its next hop did not answer. */
void router_report_unsent(struct interface *interface, const struct packet *frame);

#endif
