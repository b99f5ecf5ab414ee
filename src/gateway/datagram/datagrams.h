/* UDP and ping between guests and the host's sockets. */
#ifndef GATEWAY_DATAGRAM_DATAGRAMS_H
#define GATEWAY_DATAGRAM_DATAGRAMS_H

#include "gateway/guest.h"

/* Every free copes with NULL. */

/* What all guests' flows share. */
int datagram_hub_new(struct gateway *gateway, struct datagram_hub **hub);
void datagram_hub_free(struct datagram_hub *hub);

/* Closes the flow that is least missed, to free a descriptor. False if none can be spared. */
bool datagrams_reclaim(struct datagrams *owner);

/* The same, from the guest that has the most. */
bool datagram_hub_reclaim(struct datagram_hub *hub);

/* Ends the guests' flows from this UDP port of the host's, so that it can be published. */
bool datagram_hub_vacate(struct datagram_hub *hub, uint16_t port);

/* Takes the guest's datagrams that no socket of its stack is bound for, and its pings. */
int datagrams_new(struct guest *guest, struct datagrams **datagrams);
void datagrams_free(struct datagrams *datagrams);

/* Published ports stay open. */
void datagrams_end_all(struct datagrams *datagrams);

struct datagram_port;

struct published_socket {
    int fd; /* it is bound, and stays the caller's */
    struct sheaf_endpoint name;
    unsigned device;
    bool is_dual_stack;
    uint16_t guest_port;
};

/* Serves a published port. Free it before the guest. */
int datagram_port_new(struct guest *guest, const struct published_socket *socket,
                      struct datagram_port **made);
void datagram_port_free(struct datagram_port *port);

#endif
