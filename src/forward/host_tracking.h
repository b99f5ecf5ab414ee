/*
 * A switch learns the IP addresses behind each port, so that it can tell the hosts on its other
 * ports when that port's peer is paused or gone. It keeps no state of their connections.
 */
#ifndef FORWARD_HOST_TRACKING_H
#define FORWARD_HOST_TRACKING_H

#include "forward/forwarder.h"
#include "forward/frame.h"
#include "wire/peer_status.h"

static inline bool host_tracking_wants(const struct frame *frame)
{
    return frame_is_to_group(frame) || frame_type(frame) == ETHERNET_ARP;
}

/* Learns the sender of an ARP message or an IPv6 multicast, and relays a peer status message. */
void host_tracking_snoop(struct switch_port *port, const struct packet *packet);

/* Tells the switch itself and its other ports what has become of this port's hosts. */
void host_tracking_report(struct switch_port *port, enum peer_status_kind status);

/*
 * Answers a TCP segment for a host that is gone with a reset, for senders such as Linux that take
 * no status messages. The frame must be untagged, and have TCP right after its IP header.
 */
void host_tracking_send_reset(struct net *net, struct link_queue *link, const struct packet *frame);

#endif
