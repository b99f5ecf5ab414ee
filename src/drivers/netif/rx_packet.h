/* Received slots, lent to the stack as packets and taken back when it lets go. */
#ifndef DRIVERS_NETIF_RX_PACKET_H
#define DRIVERS_NETIF_RX_PACKET_H

#include "drivers/netif/connection.h"

struct slot_list {
    uint16_t count;
    uint16_t extras;
    uint16_t ids[NETIF_SLOTS_ANSWERED];
};

/* A packet as read from a ring, in private memory. */
struct received {
    struct slot_list slots;
    struct dma_segment pieces[NETIF_SLOTS_ANSWERED]; /* one for each data slot */
    uint8_t checksum;                                /* enum checksum_state */
    bool is_ipv6;
    uint16_t segment_size;
};

/* Checks an extra and notes what it says. False after a fault. */
bool rx_packet_add_extra(struct received *received, struct connection *connection,
                         struct extra_info extra);

/* Gives the packet, which holds the bytes, its offloads. False if they do not fit those. */
bool rx_packet_describe(const struct received *received, struct pool *pool, struct packet *packet);

static inline void rx_packet_start(struct received *received, enum checksum_state checksum)
{
    received->slots.count = 0;
    received->slots.extras = 0;
    received->is_ipv6 = false;
    received->segment_size = 0;
    received->checksum = (uint8_t)checksum;
}

typedef void slot_return_handler(void *owner, const struct slot_list *slots,
                                 enum slot_status status);

struct tracker;

/* NULL without memory. */
struct tracker *slot_tracker_new(struct connection *connection, slot_return_handler *take_back,
                                 void *owner);

/* The owner hears no more. The pages stay mapped until the last loan is back. Copes with NULL. */
void slot_tracker_detach(struct tracker *tracker);

/* Either way the slots come back exactly once, perhaps before the call returns. */
void slot_tracker_deliver(struct tracker *tracker, const struct received *received);
void slot_tracker_reject(struct tracker *tracker, const struct received *received,
                         enum drop_reason reason);

/* slot_tracker_deliver() for a packet of one slot and no extra. */
void slot_tracker_deliver_one(struct tracker *tracker, uint16_t id, struct dma_segment bytes,
                              enum checksum_state checksum);

#endif
