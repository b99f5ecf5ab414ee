/* A backend whose space copies grants, under a frontend that is written with Xen's own macros. */
#ifndef TESTS_DRIVERS_NETIF_XEN_GUEST_H
#define TESTS_DRIVERS_NETIF_XEN_GUEST_H

#include "drivers/netif/scripted_peer.h"

#define GUEST_QUEUES 2U

/* Grants number the guest's pages: its rings, then pages of the pattern, then receive buffers. */
#define GUEST_DATA_GRANT (2 * GUEST_QUEUES)
#define GUEST_BUFFER_GRANT (GUEST_DATA_GRANT + 32)
#define GUEST_PAGES (GUEST_BUFFER_GRANT + GUEST_QUEUES * RING_SLOTS)
#define GUEST_BAD_GRANT GUEST_PAGES

struct guest {
    struct pool_fixture pool_fixture;
    struct counters *counters;
    struct netif netif;
    struct transport transport;
    struct grant_space space;
    const char *queues_asked;
    uint8_t *pages;
    unsigned events[2 * GUEST_QUEUES]; /* by channel */
    struct packet_queue received;
    netif_tx_front_ring_t tx[GUEST_QUEUES];
    netif_rx_front_ring_t rx[GUEST_QUEUES];
};

/* Does the handshake, asking for this many queues. */
void guest_start(struct guest *guest, const char *queues);

/* Fails if anything leaked. */
void guest_finish(struct guest *guest);

/* A request's id is its index. */
void guest_request(struct guest *guest, size_t queue, uint32_t grant, unsigned offset,
                   unsigned size, unsigned flags);

/* Posts receive buffers. One with a grant that is not 0 takes that in place of its own. */
void guest_post(struct guest *guest, size_t queue, unsigned count, uint32_t grant);

/* Publishes what was added to any ring, and lets the backend have one turn. */
unsigned guest_push(struct guest *guest, unsigned budget);

/* Takes the next response's status, which must be there. */
int guest_answer(struct guest *guest, size_t queue);

/* Takes the next frame from a receive ring. Returns its length, or -1 if a slot has an error. */
long guest_receive(struct guest *guest, size_t queue, uint8_t *bytes);

#endif
