/* The backend's end of Xen's receive ring. It copies frames into pages that the frontend posts. */
#ifndef DRIVERS_NETIF_RX_BACKEND_H
#define DRIVERS_NETIF_RX_BACKEND_H

#include "drivers/netif/connection.h"

/* A zeroed one is not started. */
struct rx_backend {
    struct connection *connection;
    struct ring ring;
    uint32_t wanted; /* the requests that the next frame waits for, or 0 */
};

/* Sends from the front of the queue, and spreads the flows over `count` rings. */
void rx_backend_send(struct rx_backend *backends, size_t count, struct packet_queue *queue);

/* Returns 1 if a frame that had to wait can now go. */
unsigned rx_backend_poll(struct rx_backend *backend);

/* Implements the link driver's `waits_for_peer`. */
bool rx_backend_waits(const struct rx_backend *backend, uint64_t *progress);

#endif
