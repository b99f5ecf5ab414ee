/* The frontend's end of Xen's receive ring. It posts empty pages, and delivers them once filled. */
#ifndef DRIVERS_NETIF_RX_FRONTEND_H
#define DRIVERS_NETIF_RX_FRONTEND_H

#include "drivers/netif/rx_packet.h"

/* A zeroed one is not started. A page's id is its index in `pages`. */
struct rx_frontend {
    struct connection *connection;
    struct ring ring;
    uint32_t ring_grant;
    struct grant_account account;
    struct slot_tracker *tracker;
    uint8_t *pages;
    uint32_t idle_count;
    uint32_t next_page;
    bool idle[RING_SLOTS];       /* by id: neither posted nor held by the stack */
    uint16_t ids[RING_SLOTS];    /* by slot */
    uint32_t grants[RING_SLOTS]; /* by slot */
};

/* Makes the ring and posts the requests that grants allow. False without memory or grants. */
bool rx_frontend_start(struct rx_frontend *frontend, struct connection *connection);

/* Copes with a start that failed or never was. */
void rx_frontend_stop(struct rx_frontend *frontend);

/* Posts the pages that have come back. */
void rx_frontend_refill(struct rx_frontend *frontend);

/* Refills too. Returns how many packets it took. */
unsigned rx_frontend_receive(struct rx_frontend *frontend, unsigned budget);

#endif
