/* This header describes a received segment, its sequence numbers and its four-tuple. */
#ifndef TCP_SEGMENT_H
#define TCP_SEGMENT_H

#include "api/net_types.h"
#include "buf/chain.h"
#include "wire/tcp.h"

/* Sequence numbers and timestamps wrap around, so they are compared with these. */
static inline bool before(uint32_t a, uint32_t b)
{
    return (a - b) >> 31 != 0;
}

static inline bool after(uint32_t a, uint32_t b)
{
    return before(b, a);
}

/* From `low` to `high`, both included. */
static inline bool within(uint32_t a, uint32_t low, uint32_t high)
{
    return a - low <= high - low;
}

/* Both ends of a connection. */
struct tuple {
    const struct ip_address *local;
    const struct ip_address *remote;
    uint16_t local_port;
    uint16_t remote_port;
    uint16_t scope;
};

/* A segment that passed its checksum. */
struct segment {
    const struct ip_info *ip_info;
    struct tcp_header header;
    struct chain *data;
    uint32_t length;    /* of the data, as it arrived */
    uint32_t wire_size; /* the segment size before GSO or coalescing */
};

static inline struct tuple segment_tuple(const struct segment *segment)
{
    const struct ip_info *ip_info = segment->ip_info;
    return (struct tuple){&ip_info->destination, &ip_info->source, segment->header.destination_port,
                          segment->header.source_port, ip_info->scope};
}

/* A scope of 0 matches any, because addresses that are not link-local need none. */
static inline bool tuple_equal(const struct tuple *a, const struct tuple *b)
{
    return a->local_port == b->local_port && a->remote_port == b->remote_port &&
           ip_equal(a->remote, b->remote) && ip_equal(a->local, b->local) &&
           (a->scope == b->scope || !a->scope || !b->scope);
}

static inline bool segment_has(const struct segment *segment, unsigned flags)
{
    return (segment->header.flags & flags) != 0;
}

static inline unsigned handshake_flags(const struct tcp_header *header)
{
    return header->flags & (TCP_SYN | TCP_ACK | TCP_RST);
}

static inline uint32_t segment_end(const struct segment *segment)
{
    return segment->header.sequence + segment->length + segment_has(segment, TCP_SYN) +
           segment_has(segment, TCP_FIN);
}

#endif
