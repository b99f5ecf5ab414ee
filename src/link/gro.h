/*
 * Joins a stream's consecutive segments into one large frame, by reference, where the link brings
 * none itself. Only the next bytes of a stream that ends in this stack are joined: a frame that may
 * be forwarded stays as it is, and so does a segment that opens a gap or fills one.
 * Frames keep their order, and none waits past the end of its batch.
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
