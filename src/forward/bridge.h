/*
 * A learning bridge (IEEE 802.1D, without spanning tree). The bridge is a link itself, on which the
 * stack can have addresses and routes. Its ports have none.
 */
#ifndef FORWARD_BRIDGE_H
#define FORWARD_BRIDGE_H

#include "forward/fdb.h"
#include "forward/frame.h"

struct bridge {
    struct link_queue link;
    struct link_device device;   /* up while a port is */
    struct interface *interface; /* of that link; set it before a port joins */
    uint32_t mtu;                /* the smallest of the ports that are up; 0 if none is */
    struct list ports;
    struct fdb fdb;
    struct switch_port blackhole; /* has no link, and holds the entries of peers that are gone */
};

/* Returns NULL without memory. link_destroy() frees the bridge. */
struct bridge *bridge_new(struct net *net, const struct mac_address *mac);

/* Returns NULL if the link is of another kind. */
struct bridge *bridge_of_link(struct link_queue *link);

/* Fails with -EINVAL for a port without Ethernet, with an address, or in a bridge already. */
int bridge_join(struct bridge *bridge, struct switch_port *port);
void bridge_leave(struct switch_port *port);

/* Frames for a host that is gone are dropped, so that no other port or later peer sees them. */
void bridge_port_changed(struct switch_port *port, bool host_is_gone);

/* Learns the frame's source address. Returns false if no station can have that address. */
bool bridge_learn(struct switch_port *port, const struct frame *frame);

/* Forwards, floods or drops the packet. Returns false if the bridge itself is to receive it too. */
bool bridge_input(struct switch_port *port, const struct frame *frame, struct packet *packet);

/* The link for a frame whose destination was learnt on port `to`, or NULL. Each may be NULL. */
static inline struct link_queue *bridge_output_link(const struct switch_port *from,
                                                    const struct switch_port *to)
{
    return to && to != from ? to->link : NULL;
}

/* The interface that has the addresses and routes of the port's network. */
static inline struct interface *switch_port_network(const struct switch_port *port)
{
    return port->bridge ? port->bridge->interface : port->interface;
}

#endif
