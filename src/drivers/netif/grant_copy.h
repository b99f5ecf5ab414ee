/*
 * The data path of a backend that cannot afford to map the frontend's pages, as on Xen. It gathers
 * the grant copies of many frames into one call, and then checks the outcome of each.
 */
#ifndef DRIVERS_NETIF_GRANT_COPY_H
#define DRIVERS_NETIF_GRANT_COPY_H

#include "drivers/netif/rx_backend.h"
#include "drivers/netif/tx_consumer.h"

/* Replaces tx_consumer_receive(). Every request is answered at once, and in order. */
unsigned grant_copy_receive(struct tx_consumer *consumer, unsigned budget);

/* Replaces rx_backend_send(), and spreads the frames over `count` rings. */
void grant_copy_send(struct rx_backend *backends, size_t count, struct packet_queue *queue);

#endif
