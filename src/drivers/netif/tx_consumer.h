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
};

void tx_consumer_start(struct tx_consumer *consumer, struct connection *connection, void *page);

/* Publishes the responses that are due, and returns how many packets it took. */
unsigned tx_consumer_receive(struct tx_consumer *consumer, unsigned budget);

/* The same where grants are copied. Every request is answered at once, and in order. */
unsigned grant_copy_receive(struct tx_consumer *consumer, unsigned budget);

#endif
