/*
 * Reads DNS messages from a TCP stream, in which a two-byte length precedes each (RFC 1035 4.2.2).
 * It serves the guests' connections and those to the host's resolvers.
 */
#ifndef GATEWAY_DNS_TCP_FRAMING_H
#define GATEWAY_DNS_TCP_FRAMING_H

#include "base/memory.h"
#include "wire/byte_order.h"

#define DNS_LENGTH_SIZE 2

/* Set the first four members, and zero the rest. */
struct dns_framer {
    /* Reads like recv(), but returns a negated errno. */
    ptrdiff_t (*read)(struct dns_framer *framer, uint8_t *bytes, size_t length);
    struct memory *memory;
    uint16_t length_min;
    uint16_t length_max;

    uint8_t prefix[DNS_LENGTH_SIZE];
    uint8_t *message; /* allocated once the prefix is whole */
    size_t filled;    /* of the prefix and the message together */
};

static inline size_t dns_framer_length(const struct dns_framer *framer)
{
    return load16(framer->prefix);
}

/*
 * Returns 1 once `message` is whole, 0 at the end of the stream, or a negated errno: that of
 * `read`, -EBADMSG for a length outside the limits, or -ENOMEM. It never reads past the message.
 */
int dns_framer_read(struct dns_framer *framer);

/* Frees the message, whole or not. The next read starts another. */
void dns_framer_clear(struct dns_framer *framer);

#endif
