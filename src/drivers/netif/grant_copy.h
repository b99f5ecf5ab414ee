/* A backend's data path where it cannot afford to map pages: batches of grant copies. */
#ifndef DRIVERS_NETIF_GRANT_COPY_H
#define DRIVERS_NETIF_GRANT_COPY_H

#include "drivers/netif/rx_backend.h"
#include "drivers/netif/tx_consumer.h"

/* In place of tx_consumer_receive(). Every request is answered at once, and in order. */
unsigned grant_copy_receive(struct tx_consumer *consumer, unsigned budget);

/* In place of rx_backend_send(), over `count` queues. It gives up frames that wait too long. */
void grant_copy_send(struct rx_backend *rx_backends, size_t count, struct packet_queue *queue);

#endif
