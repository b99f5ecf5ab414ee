/* What the two forms of the forwarding path share: the state of one batch of frames from a port. */
#ifndef FORWARD_BATCH_H
#define FORWARD_BATCH_H

#include "forward/bridge.h"
#include "forward/host_tracking.h"
#include "forward/router.h"
#include "link/burst.h"

#define BATCH_MAX BURST_FRAMES
#define NO_FDB_KEY UINT64_MAX

_Static_assert(FORWARD_BATCH_PACKETS <= BATCH_MAX && BATCH_MAX <= FIB_QUERIES_MAX,
               "a batch is looked up at once");

struct batch {
    struct switch_port *port;
    struct bridge *bridge; /* the port's, or NULL */
    struct router *router; /* or NULL */
    struct next_hop_cache *next_hops;
    struct interface *interface; /* that has the addresses of the port's network */
    struct mac_address own_mac;
    uint64_t last_source; /* which was learnt. Frames that follow each other mostly share it. */

    struct fib_query queries[BATCH_MAX]; /* in order, one for each frame that has an IP header */
    struct frame frames[BATCH_MAX];
};

static inline void batch_start(struct batch *batch, struct switch_port *port)
{
    batch->port = port;
    batch->bridge = port->bridge;
    batch->router = port->forwarder->router;
    batch->interface = switch_port_network(port);
    batch->own_mac = batch->interface->link->device->mac;
    batch->last_source = NO_FDB_KEY;
    batch->next_hops = port->datapath->next_hops;
    if (batch->router && !port->datapath->is_worker)
        router_refresh(batch->router);
}

static inline void batch_record_sample(const struct batch *batch, const struct link_queue *to)
{
    struct datapath *datapath = batch->port->datapath;
    const size_t index = datapath->batches++ % FLOW_SAMPLES;
    datapath->samples[index].from = batch->port;
    datapath->samples[index].to = to;
}

/* What came to a broadcast or multicast link address is never routed (RFC 1812 5.3.4). */
static inline enum verdict batch_check_destination(const struct batch *batch,
                                                   const struct frame *frame)
{
    if (memcmp(frame->ethernet, batch->own_mac.bytes, MAC_SIZE) == 0)
        return VERDICT_ROUTE;
    return batch->bridge ? VERDICT_BRIDGE : VERDICT_LOCAL;
}

/* Whether the frame's source address needs no learning, as on a port outside any bridge. */
static inline bool batch_knows_source(struct batch *batch, const struct frame *frame)
{
    const uint64_t source = fdb_key(frame->ethernet + MAC_SIZE, frame_vlan(frame));
    if (batch->bridge && source != batch->last_source &&
        !fdb_refresh(&batch->bridge->fdb, source, batch->port))
        return false;
    batch->last_source = source;
    return true;
}

/* The output link for VERDICT_BRIDGE, or NULL for an exception. */
static inline struct link_queue *batch_bridge(const struct batch *batch, const struct frame *frame)
{
    if (host_tracking_wants(frame))
        return NULL;
    const uint64_t destination = fdb_key(frame->ethernet, frame_vlan(frame));
    struct link_queue *from = batch->port->link;
    struct link_queue *to = fdb_lookup_link(&batch->bridge->fdb, destination, from->pool);
    return to != from ? to : NULL;
}

/*
 * The same for VERDICT_ROUTE and an IP packet of `length` bytes. Unless it is an exception, the
 * frame gets its new link addresses.
 */
static inline struct link_queue *batch_route(const struct batch *batch, struct frame *frame,
                                             uint32_t fib_result, size_t length)
{
    if (fib_result < FIB_FIRST_HOP)
        return NULL;
    const struct next_hop *hop =
        next_hop_find(batch->next_hops, &batch->router->fib, fib_result, frame);
    struct link_queue *link = hop->link;
    if (!link || length > hop->mtu)
        return NULL;
    memcpy(frame->ethernet, hop->addresses, sizeof hop->addresses);
    return link;
}

#endif
