/*
 * Generic receive offload (GRO): joins consecutive TCP segments into one large frame, by reference,
 * on links that bring no large frames themselves. It joins only the next bytes of a connection that
 * ends in this stack. Frames that may be forwarded stay as they are, and so do segments that open
 * or fill a gap. Frames keep their order, and none waits past the end of its batch.
 */
#ifndef LINK_GRO_H
#define LINK_GRO_H

#include "buf/packet.h"
#include "link/tcp_flow.h"

struct link_queue;

/* A zeroed one holds nothing. */
struct gro {
    struct packet *held;
    struct tcp_flow_data first;
};

/* Takes the packet. It reaches the layer above by gro_flush() at the latest. */
void gro_receive(struct link_queue *link, struct packet *packet);
void gro_flush(struct link_queue *link);

#endif
