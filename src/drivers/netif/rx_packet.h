/*
 * Turns the slots that were received on either kind of ring into packets that borrow the slots'
 * pages, and gives the slots back when the stack drops its last reference.
 */
#ifndef DRIVERS_NETIF_RX_PACKET_H
#define DRIVERS_NETIF_RX_PACKET_H

#include "drivers/netif/connection.h"

struct slot_list {
    uint16_t count;
    uint16_t extras;
    uint16_t ids[NETIF_SLOTS_ANSWERED];
};

/* The slots of one packet, copied out of a ring. */
struct rx_packet {
    struct slot_list slots;
    struct dma_segment pieces[NETIF_SLOTS_ANSWERED]; /* one for each data slot */
    uint8_t checksum;                                /* enum checksum_state */
    bool is_ipv6;
    uint16_t segment_size;
};

/* Checks and records the extra slots that come next, but consumes none. False after a violation. */
bool rx_packet_read_extras(struct rx_packet *received, struct connection *connection,
                           const struct ring *ring, bool is_receive_ring);

/* Sets the offload fields of the packet. Returns false if they do not fit its headers. */
bool rx_packet_describe(const struct rx_packet *received, struct pool *pool, struct packet *packet);

static inline void rx_packet_start(struct rx_packet *received, enum checksum_state checksum)
{
    received->slots.count = 0;
    received->slots.extras = 0;
    received->is_ipv6 = false;
    received->segment_size = 0;
    received->checksum = (uint8_t)checksum;
}

/* The response to the slots of a packet that was dropped for this reason. */
static inline enum slot_status slot_status_for(enum drop_reason reason)
{
    return reason == DROP_NO_MEMORY ? STATUS_DROPPED : STATUS_ERROR;
}

/* A connection has one, for the ring that it receives on in place. */
struct slot_tracker *slot_tracker_start(struct connection *connection,
                                        void (*give_back)(void *, const struct slot_list *,
                                                          enum slot_status),
                                        void *owner);

/* With either call the slots are given back exactly once, perhaps before it returns. */
void slot_tracker_deliver(struct slot_tracker *tracker, const struct rx_packet *received);
void slot_tracker_reject(struct slot_tracker *tracker, const struct rx_packet *received,
                         enum drop_reason reason);

/* A faster slot_tracker_deliver() for a packet of one slot and no extra. */
void slot_tracker_deliver_one(struct slot_tracker *tracker, uint16_t id, struct dma_segment bytes,
                              enum checksum_state checksum);

#endif
