/* A port is a node's end of a wire. Its kind decides how the stack gets and gives frames. */
#ifndef SIM_PORT_H
#define SIM_PORT_H

#include "link/link.h"
#include "sim/node.h"
#include "sim/wire.h"

#define SLOT_SIZE ((size_t)4096)
#define CLUSTER_LEAD 128 /* outside a region, a cluster does not start on a page boundary */

struct ring_plan {
    size_t slots; /* each way; 0 for a link from sheaf_link_new() instead */
    size_t segments;
    size_t region_size;
    uint64_t hold_time; /* how long the peer may keep what was sent */
};

struct port_plan {
    uint32_t mtu;
    bool bare_ip;
    bool checksum;
    bool segmentation;
    uint32_t stall; /* the chance, for each frame, that the other end stops reading */
    uint64_t stall_time;
    bool device; /* without a ring: a driver like TAP's, in place of sheaf_link_new() */
    struct ring_plan ring;
    struct wire_plan wire; /* for what it sends */
};

struct port_kind {
    /* Gives the stack what has arrived, or checks on it if the stack fetches it. */
    void (*serve)(struct port *port);
    /* Gives the stack a new link, and sets `link` unless it has no memory. */
    void (*attach)(struct port *port);
    void (*resume)(struct port *port);
    void (*set_up)(struct port *port, bool up);
};

struct port {
    struct fixture fixture;
    struct list_node entry;
    const struct port_kind *kind;
    struct world *world;
    struct node *node;
    struct port *peer;
    struct port_plan plan;
    struct sheaf_link *link; /* NULL while it is closed */
    uint8_t mac[6];
    struct sheaf_address ipv4;
    struct sheaf_address ipv6; /* in use if both ends have an MTU of 1280 or more */
    struct wire wire;
    struct list inbox;
    struct alarm stall;
    struct alarm restart;
    uint64_t down_time;
    bool up;
    bool was_closed;
};

/* Wires two nodes together as network `number`. Returns the first one's port. */
struct port *ports_join(struct node *nodes[2], const struct port_plan plans[2], uint8_t number);

bool port_has_ipv6(const struct port *port);

/* Takes a frame that has arrived. */
void port_receive(struct port *port, struct frame *frame);
void port_serve(struct port *port);

/* The other end reads nothing for a while. */
void port_stall(struct port *port, uint64_t duration);

/* After `delay`, both ends go down for `duration`. */
void port_plan_restart(struct port *port, uint64_t delay, uint64_t duration);

/* After `delay`, the stack closes this end's link, and `duration` later gets one like it. */
void port_plan_replacement(struct port *port, uint64_t delay, uint64_t duration);

/* ---- For the kinds ---- */

/* `size` is that of the kind's struct, which starts with the port. */
struct port *port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6],
                      size_t size);
struct port *plain_port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6]);
struct port *ring_port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6]);
struct port *device_port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6]);

/* For those that are drivers. */
void port_init_link(const struct port *port, struct link_queue *link, struct link_device *device,
                    const struct link_driver *driver);
unsigned port_offloads(const struct port *port);
void port_copy_offloads(const struct frame *frame, struct packet *packet);
void port_send_packet(struct port *port, const struct packet *packet,
                      const struct sheaf_span *spans, size_t count);

/* Whether the other end takes a frame now. */
bool port_is_ready(struct port *port);

/* Checks a frame that the stack sent, and puts it on the wire. */
void port_send(struct port *port, struct frame *frame);

#endif
