/* A network layer that bridges or routes, as the stack sees it. */
#ifndef FORWARD_FORWARDER_H
#define FORWARD_FORWARDER_H

#include "net/net.h"

/* Frames are gathered before any is read, so that their bytes have time to reach the cache. */
#define SWITCH_BATCH 32
#define SWITCH_BATCH_BYTES (64 * KIB)

/* Received frames of one interface. */
struct batch {
    struct interface *interface;
    size_t count;
    size_t bytes;
    struct packet *frames[SWITCH_BATCH];
};

/*
 * From now on an interface says nothing until it has an address, so it can be a bridge's port. With
 * `routes`, packets for others are forwarded. -EBUSY if there are interfaces already, -ENOMEM.
 */
int net_start_switching(struct net *net, bool routes);
bool net_is_switching(const struct net *net);

/* Treats every buffer that is forwarded as shared, to measure what that costs. */
void net_force_sharing(struct net *net);

/* Takes a received frame. */
void switching_add(struct interface *interface, struct packet *packet);

/* Deals with the frames that were gathered. A step calls it before it flushes the links. */
void net_finish_batch(struct net *net);

#endif
