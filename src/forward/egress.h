/*
 * Sends a forwarded packet with its new headers. If the link's peer reads from a shared region, the
 * payload is copied there, which is its one copy. Any other link gets the payload where it lies:
 * the headers then go into a writable buffer's headroom, or into a new buffer before a shared one.
 */
#ifndef FORWARD_EGRESS_H
#define FORWARD_EGRESS_H

#include "forward/frame.h"
#include "net/net.h"

/* What may wait for one link, in frames and as a part of the memory that is still free. */
#define EGRESS_QUEUE_FRAMES 1024
#define EGRESS_MEMORY_SHARE 16

/* Takes the packet, and puts the frame's headers in place of its first `replaced` bytes. */
void egress_send(struct link_queue *link, const struct frame *frame, struct packet *packet,
                 size_t replaced);

/* The same for a routed packet whose output link is not known yet. It may wait for ARP or NDP. */
void egress_send_to_neighbour(struct neighbour *neighbour, const struct frame *frame,
                              struct packet *packet, size_t replaced);

#endif
