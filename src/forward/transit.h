/* A packet on its way through the router, between the fast path and the slow one. */
#ifndef FORWARD_TRANSIT_H
#define FORWARD_TRANSIT_H

#include "net/internal.h"

/* The packet keeps its old headers until it is sent. All that is decided rests on `header`. */
struct transit {
    struct packet *packet;
    struct interface *entry;
    uint8_t link_size; /* of the packet's link header */
    uint8_t ip_size;   /* with IPv4's options, and without IPv6's extensions */
    bool is_ipv6;
    uint8_t header[ETHERNET_HEADER_SIZE + IPV4_HEADER_MAX];
};

struct way_out {
    struct interface *interface;
    struct link_queue *link;     /* NULL if the neighbour, or its port on a bridge, is not known */
    struct neighbour *neighbour; /* NULL on a link without addresses */
    uint32_t mtu;
    uint8_t addresses[2 * MAC_SIZE]; /* of the Ethernet header */
};

static inline uint8_t *transit_ip(struct transit *transit)
{
    return transit->header + ETHERNET_HEADER_SIZE;
}

static inline size_t transit_headers_size(const struct transit *transit)
{
    return (size_t)transit->link_size + transit->ip_size;
}

/* Takes a packet that fits the way. The header is final, and replaces its first bytes. */
void transit_send(struct transit *transit, size_t replaced, const struct way_out *way);

/* Takes any packet that has a way out: one with options, at the end of its life, or too long. */
void transit_forward_slowly(struct transit *transit, const struct way_out *way);

/* Drops the packet, and tells its sender where the rules allow it. */
void transit_refuse(struct transit *transit, enum icmp_error_kind complaint, size_t detail,
                    enum drop_reason reason);

#endif
