/* The backend's half of Xen's receive ring: it copies frames into pages that the frontend posts. */
#ifndef DRIVERS_NETIF_RX_FILLER_H
#define DRIVERS_NETIF_RX_FILLER_H

#include "drivers/netif/connection.h"

#define FRAME_PAGES_MAX ((LINK_FRAME_MAX + NETIF_PAGE - 1) / NETIF_PAGE)

/* Zeroed, it is not started. */
struct rx_filler {
    struct connection *connection;
    struct ring ring;
    uint32_t wanted; /* the requests that the next frame waits for, or 0 */
};

/* A frame, and the requests that it has taken. */
struct filling {
    struct rx_filler *filler;
    struct packet *packet;
    size_t count;
    bool failed;
    uint16_t ids[FRAME_PAGES_MAX];
    uint32_t grants[FRAME_PAGES_MAX];
};

void rx_filler_start(struct rx_filler *filler, struct connection *connection, void *page);
void rx_filler_send(struct rx_filler *filler, struct packet_queue *queue);

/* The steps around the copy. Frames finish in the order of their taking, which frees them. */
bool rx_filler_take(struct rx_filler *filler, struct packet_queue *queue, struct filling *filling);
void rx_filler_finish(const struct filling *filling);

/* Returns 1 if a frame that had to wait can now go. */
unsigned rx_filler_poll(struct rx_filler *filler);

/* As a link driver's `waits_for_peer`. */
bool rx_filler_waits(const struct rx_filler *filler, uint64_t *progress);

#endif
