/* A switch keeps this state for each of its links. */
#ifndef FORWARD_PORT_H
#define FORWARD_PORT_H

#include "forward/forwarder.h"

#define PORT_HOSTS_MAX 16 /* beyond this the oldest is forgotten */

struct switch_port {
    struct list_node node; /* in the forwarder's list */
    struct packet_forwarder *forwarder;
    struct interface *interface;
    struct link_queue *link;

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

#endif
