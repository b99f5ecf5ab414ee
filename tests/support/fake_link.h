/* This link driver keeps the frames that it is sent, and has as much room as a test gives it. */
#ifndef SUPPORT_FAKE_LINK_H
#define SUPPORT_FAKE_LINK_H

#include "link/direct_rx.h"

#define FAKE_ALL_OFFLOADS (LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6 | LINK_TSO_IPV4 | LINK_TSO_IPV6)

struct fake_link {
    struct link_device device;
    struct link_queue link;
    size_t room;                  /* frames that it will still take; at first no end of them */
    unsigned transmits;           /* calls, fruitful or not */
    struct packet_queue sent;     /* the test pops and frees these */
    struct packet_queue arriving; /* the test pushes these, and a poll delivers them */
    struct direct_rx direct_rx;   /* after direct_rx_init(), it copies them as a device would */
};

/* The link is up, and fails the test if a frame exceeds its limits. End with link_destroy(). */
void fake_link_init(struct fake_link *fake, struct pool *pool, uint32_t mtu, unsigned offloads);

/* Frees what was sent, and returns how many frames that was. */
size_t fake_link_discard(struct fake_link *fake);

#endif
