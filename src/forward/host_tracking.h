/* The IP addresses behind each port of a switch, so that the others can be told of their state. */
#ifndef FORWARD_HOST_TRACKING_H
#define FORWARD_HOST_TRACKING_H

#include "net/net.h"
#include "wire/peer_status.h"

#define PORT_HOSTS_MAX 16 /* past which the oldest is forgotten */

/* Learns its sender's address from an ARP message or an IPv6 multicast, and passes a notice on. */
void port_hosts_learn(struct interface *port, const struct packet *frame);

/* Tells the switch's other ports what has become of this one's hosts. */
void port_hosts_report(struct interface *port, enum peer_status_kind kind);
void port_hosts_free(struct interface *port);

#endif
