/*
 * The forwarder turns a stack into a switch: a learning bridge, an IP router, or both.
 *
 * Every link of such a stack is a port, and the stack gives the forwarder all that a port receives.
 * Frames cross in batches (datapath.c, fast_path.c). A frame that needs more than a lookup is an
 * exception, which bridge.c or router.c handles by itself. What is addressed to the switch goes on
 * to the network layer, which knows nothing of forwarding.
 */
#ifndef FORWARD_FORWARDER_H
#define FORWARD_FORWARDER_H

#include "net/net.h"

/* Packets are gathered before any is read, so that their bytes have time to reach the cache. */
#define FORWARD_BATCH_PACKETS 32
#define FORWARD_BATCH_BYTES (64 * KIB)

#define FLOW_SAMPLES 256

/* What one thread needs for forwarding. The stack has one, and so has each worker. */
struct datapath {
    struct list_node node;            /* in the forwarder's list */
    struct next_hop_cache *next_hops; /* unused on a switch that does not route */

    /* Received packets that wait for datapath_flush(), all from one port. */
    struct switch_port *pending_port;
    size_t pending_count;
    size_t pending_bytes;
    struct packet *pending[FORWARD_BATCH_PACKETS];

    /* A worker leaves an exception here for the stack, and all that port's packets after it. */
    bool is_worker;
    struct packet_queue exceptions;

    /* The ends of one frame from each of the latest batches, for port_groups.h. */
    uint64_t batches;
    struct {
        struct switch_port *from;
        const struct link_queue *to;
    } samples[FLOW_SAMPLES];
};

struct packet_forwarder {
    struct net *net;
    struct router *router; /* or NULL */
    struct list ports;
    struct list datapaths;
    struct datapath datapath; /* the stack's */
};

/* See port_groups.h. */
struct port_group {
    struct switch_port *parent; /* NULL if the port is in no group, and itself if it leads one */
    uint64_t load;              /* of the group that it leads */
    bool has_capture;           /* likewise */
    unsigned thread;            /* from 1; 0 if it stays with the stack */
    uint64_t load_before;       /* of this port, in all, when the groups were found */
};

#define PORT_HOSTS_MAX 16 /* beyond this the oldest is forgotten */

/* A switch keeps this for each of its links. */
struct switch_port {
    struct list_node node; /* in the forwarder's list */
    struct packet_forwarder *forwarder;
    struct interface *interface;
    struct link_queue *link;
    struct datapath *datapath; /* the stack's, or that of the worker which it is lent to */
    struct port_group group;

    struct bridge *bridge; /* that it has joined, or NULL */
    struct list_node bridge_node;
    struct list fdb_entries;
    size_t fdb_entry_count;

    /* The IP addresses behind it; see host_tracking.h. */
    size_t hosts_learnt; /* including those that were forgotten */
    struct ip_address hosts[PORT_HOSTS_MAX];
};

static inline struct switch_port *switch_port_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct switch_port, node);
}

/*
 * From now on an interface of `net` sends nothing until it has an address, so that it can be a
 * bridge's port. Fails with -EBUSY if there are interfaces already, or with -ENOMEM.
 */
int packet_forwarder_new(struct net *net, bool is_router, struct packet_forwarder **forwarder);

/* Its ports must have been freed. Accepts NULL. */
void packet_forwarder_free(struct packet_forwarder *forwarder);

/* Forwards the packets that were gathered. A poll calls it before it flushes the links. */
void datapath_flush(struct datapath *datapath);

static inline void packet_forwarder_flush(struct packet_forwarder *forwarder)
{
    datapath_flush(&forwarder->datapath);
}

/* A measure of the work that traffic makes: copying 512 bytes costs about as much as a frame. */
static inline uint64_t switch_load(struct link_traffic traffic)
{
    return traffic.frames + traffic.bytes / 512;
}

/* Returns NULL without memory. Free the port before its interface. */
struct switch_port *switch_port_new(struct packet_forwarder *forwarder,
                                    struct interface *interface);
void switch_port_free(struct switch_port *port);

/* On a switch these replace interface_input() and its like, and call them where that is due. */
void switch_port_input(struct switch_port *port, struct packet *packet);
void switch_port_link_changed(struct switch_port *port);
void switch_port_peer_paused(struct switch_port *port);

/*
 * Copies bare frames straight into the output links' buffers, up to the first exception or full
 * link. Returns how many it sent, and drops none: the driver delivers the rest as packets.
 */
size_t switch_port_input_burst(struct switch_port *port, const struct dma_segment *frames,
                               size_t count);

#endif
