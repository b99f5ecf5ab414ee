/*
 * A learning bridge (IEEE 802.1D, without spanning tree). It is a link itself, on which the stack
 * can have addresses and routes; its ports are interfaces that have none.
 */
#ifndef FORWARD_BRIDGE_H
#define FORWARD_BRIDGE_H

#include "forward/fdb.h"

/* The addresses and the type, and the outer tag if there is one. */
#define BRIDGE_HEADER_SIZE (ETHERNET_HEADER_SIZE + sizeof(uint16_t))
#define VLAN_ID_MASK 0x0fff

static inline uint16_t bridge_vlan_of(const uint8_t header[BRIDGE_HEADER_SIZE])
{
    const bool is_tagged = ethernet_is_tag(load16(header + ETHERNET_TYPE_OFFSET));
    return is_tagged ? load16(header + ETHERNET_HEADER_SIZE) & VLAN_ID_MASK : 0;
}

struct bridge {
    struct link_device device;
    struct link_queue link; /* up while a port is */
    struct net *net;
    struct interface *interface;
    uint32_t mtu; /* the smallest of the ports that are up; 0 if none is */
    struct list ports;
    struct stations stations;
    struct bridge_port departed; /* without a link: frames for its stations are dropped */
};

/* Make an interface for `*link`, then call bridge_start(). link_destroy() frees the bridge. */
int bridge_new(struct net *net, const struct mac_address *mac, struct link_queue **link);
void bridge_start(struct interface *own);

/* -EINVAL for a link without Ethernet, or an interface that is in use; -ENOMEM. */
int bridge_join(struct interface *own, struct interface *interface);
void bridge_leave(struct bridge_port *port);
void bridge_port_changed(struct bridge_port *port);

/* Its peer is gone. What still comes for that must not be flooded to the others, or to the next. */
void bridge_port_lost(struct bridge_port *port);

/* 0 while no port is up. */
uint32_t bridge_mtu(const struct interface *own);

/* Takes a port's frames, and leaves in `frames` those for the bridge's own interface: how many. */
size_t bridge_input(struct bridge_port *port, struct packet **frames, size_t count);

/* The port's link that an untagged frame to `mac` would take, or NULL if there is none. */
static inline struct link_queue *bridge_link_for(const struct bridge *bridge,
                                                 const struct mac_address *mac)
{
    const struct bridge_port *port = fdb_lookup(&bridge->stations, fdb_key(mac->bytes, 0));
    return port ? port->link : NULL;
}

#endif
