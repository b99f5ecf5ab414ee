/* The frame in which a switch or a gateway tells a ring's peer what became of other hosts. */
#ifndef WIRE_PEER_NOTICE_H
#define WIRE_PEER_NOTICE_H

#include "wire/ethernet.h"

#define PEER_NOTICE_ADDRESSES_MAX 8
#define PEER_NOTICE_HEADER_SIZE (ETHERNET_HEADER_SIZE + 2)
#define PEER_NOTICE_SIZE_MAX \
    (PEER_NOTICE_HEADER_SIZE + PEER_NOTICE_ADDRESSES_MAX * sizeof(struct ip_address))

/* These are the values on the wire. */
enum peer_notice_kind {
    NOTICE_PAUSED = 1,
    NOTICE_RESUMED,
    NOTICE_MOVED,
    NOTICE_GONE,
};

struct peer_notice {
    enum peer_notice_kind kind;
    size_t count;
    struct ip_address addresses[PEER_NOTICE_ADDRESSES_MAX];
};

/* False unless the frame is a whole notice of a known kind, to a group that no bridge forwards. */
bool peer_notice_parse(const uint8_t *frame, size_t length, struct peer_notice *notice);

/* Returns the frame's length. */
size_t peer_notice_emit(const struct peer_notice *notice, const struct mac_address *source,
                        uint8_t frame[PEER_NOTICE_SIZE_MAX]);

#endif
