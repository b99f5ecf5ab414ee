/* The backend's end of Xen's receive ring. It copies frames into pages that the frontend posts. */
#ifndef DRIVERS_NETIF_RX_BACKEND_H
#define DRIVERS_NETIF_RX_BACKEND_H

#include "drivers/netif/connection.h"

#define FRAME_PAGES_MAX ((LINK_FRAME_MAX + NETIF_PAGE - 1) / NETIF_PAGE)

/* A zeroed one is not started. */
struct rx_backend {
    struct connection *connection;
    struct ring ring;
    uint32_t wanted; /* the requests that the next frame waits for, or 0 */
};

/* A frame, and the requests that it has taken. */
struct rx_frame {
    struct rx_backend *backend;
    struct packet *packet;
    size_t count;
    bool failed;
    uint16_t ids[FRAME_PAGES_MAX];
    uint32_t grants[FRAME_PAGES_MAX];
};

void rx_backend_start(struct rx_backend *backend, struct connection *connection, void *page);
void rx_backend_send(struct rx_backend *backend, struct packet_queue *queue);

/* The steps before and after the copy. Frames must finish in the order in which they were taken. */
bool rx_backend_take(struct rx_backend *backend, struct packet_queue *queue,
                     struct rx_frame *frame);
void rx_backend_finish(const struct rx_frame *frame);

/* Returns 1 if a frame that had to wait can now go. */
unsigned rx_backend_poll(struct rx_backend *backend);

/* Implements the link driver's `waits_for_peer`. */
bool rx_backend_waits(const struct rx_backend *backend, uint64_t *progress);

#endif
