/*
 * A bridge answers TCP segments for a host that is gone with a reset (RFC 9293 3.10.7.1). That
 * serves senders such as Linux, which take no peer status messages.
 */
#ifndef FORWARD_TCP_RESET_H
#define FORWARD_TCP_RESET_H

#include "net/net.h"

/* Sends nothing unless the frame is untagged, and has a segment without RST right after IP. */
void tcp_reset_send(struct net *net, struct link_queue *link, const struct packet *frame);

#endif
