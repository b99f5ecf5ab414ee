/* The receiving end of a transmit ring. It delivers frames that stay in the peer's pages. */
#ifndef DRIVERS_NETIF_TX_CONSUMER_H
#define DRIVERS_NETIF_TX_CONSUMER_H

#include "drivers/netif/rx_packet.h"

/* A zeroed one is not started. */
struct tx_consumer {
    struct connection *connection;
    struct ring ring;
    struct slot_tracker *tracker;
    uint32_t prefetched;   /* run slots before this index have had their bytes fetched */
    uint32_t likely_grant; /* where the next packet starts, if the peer works in order */
    size_t likely_offset;
    const uint8_t *likely_bytes; /* the same with run slots; it is only ever prefetched */
};

void tx_consumer_start(struct tx_consumer *consumer, struct connection *connection, void *page);

/* Starts fetching the next slot and its likely header together, and not one after the other. */
static inline void tx_consumer_prefetch(const struct tx_consumer *consumer)
{
    if (!consumer->likely_bytes)
        return;
    ring_prefetch_tx(&consumer->ring, consumer->ring.consumed, 1);
    PREFETCH(consumer->likely_bytes);
    PREFETCH(consumer->likely_bytes + CACHE_LINE);
}

/* Publishes the responses that are due, and returns how many packets it took. */
unsigned tx_consumer_receive(struct tx_consumer *consumer, unsigned budget);

/* The same where grants are copied. Every request is answered at once, and in order. */
unsigned grant_copy_receive(struct tx_consumer *consumer, unsigned budget);

#endif
