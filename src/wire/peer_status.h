/*
 * This module parses and writes Sheaf's own peer status frame, in which a switch or a gateway tells
 * a ring's peer that other hosts have paused, resumed, moved or gone.
 */
#ifndef WIRE_PEER_STATUS_H
#define WIRE_PEER_STATUS_H

#include "wire/ethernet.h"

#define PEER_STATUS_ADDRESSES_MAX 8
#define PEER_STATUS_HEADER_SIZE (ETHERNET_HEADER_SIZE + 2)
#define PEER_STATUS_SIZE_MAX \
    (PEER_STATUS_HEADER_SIZE + PEER_STATUS_ADDRESSES_MAX * sizeof(struct ip_address))

/* These are the values on the wire. */
enum peer_status_kind {
    PEER_STATUS_PAUSED = 1,
    PEER_STATUS_RESUMED,
    PEER_STATUS_MOVED,
    PEER_STATUS_GONE,
};

struct peer_status {
    enum peer_status_kind kind;
    size_t count;
    struct ip_address addresses[PEER_STATUS_ADDRESSES_MAX];
};

/* False unless the frame is whole, of a known kind, and sent to a group that no bridge forwards. */
bool peer_status_parse(const uint8_t *frame, size_t length, struct peer_status *status);

/* Returns the frame's length. */
size_t peer_status_emit(const struct peer_status *status, const struct mac_address *source,
                        uint8_t frame[PEER_STATUS_SIZE_MAX]);

#endif
