/*
 * Recognises the TCP flow that a frame belongs to, for GRO, BIG TCP and direct placement, and
 * defines what the link layer may ask TCP about a flow.
 */
#ifndef LINK_TCP_FLOW_H
#define LINK_TCP_FLOW_H

#include <stdbool.h>

#include "api/link_types.h"
#include "buf/dma.h"
#include "wire/transport.h"

#define TCP_FLOW_HEADERS_MAX (ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + TCP_HEADER_MAX)
#define ARMED_READS_MAX 2

struct tcp_flow_segment {
    struct tcp_flow_key key;
    uint32_t sequence;
    uint8_t flags;
    size_t ip_start;
    size_t tcp_start;
    size_t header_size; /* of all layers */
    size_t payload_size;
};

/* A segment that carries only data, with our own copy of its headers. */
struct tcp_flow_data {
    struct tcp_flow_segment segment;
    uint8_t headers[TCP_FLOW_HEADERS_MAX];
};

/* What a connection expects next. It is valid until the next frame is delivered. */
struct tcp_flow_state {
    uint32_t sequence;                          /* after the last byte that has come */
    size_t space_count;                         /* 0 behind a gap */
    struct dma_segment spaces[ARMED_READS_MAX]; /* where the bytes from there on belong */
    uint64_t layout; /* while it stays the same, each sequence number keeps its place */
    bool is_scratch; /* the application has set SHEAF_STACK_SCRATCH_READS */
};

/*
 * Returns false unless the flow is an open connection of this stack. It also returns false behind a
 * gap if the connection has no SACK, because the sender then needs an ACK for each segment.
 */
typedef bool tcp_flow_finder(void *upper, const struct tcp_flow_key *key,
                             struct tcp_flow_state *state);

/*
 * Reads the headers, which must lie within the `available` bytes, of a frame of `length`. False
 * unless it is plain TCP: no tag, IP option, extension, fragment or padding. Checks no checksum.
 */
bool tcp_flow_parse(const uint8_t *bytes, size_t available, size_t length, bool bare_ip,
                    struct tcp_flow_segment *segment);

bool tcp_flow_read_data(const struct chain *frame, bool bare_ip, struct tcp_flow_data *data);

/* Whether `next` can be appended to the frame that began with `first` and has grown to `length`. */
bool tcp_flow_continues(const struct tcp_flow_data *first, size_t length,
                        const struct tcp_flow_data *next);

/*
 * Writes the headers of `first`, with the joined frame's length, to the start of its chain, which
 * must be writable and contiguous that far. Past 64 KiB the IP length is 0, as in BIG TCP.
 */
void tcp_flow_write_headers(const struct tcp_flow_data *first, struct chain *chain);

static inline bool tcp_flow_key_equal(const struct tcp_flow_key *a, const struct tcp_flow_key *b)
{
    return a->source_port == b->source_port && a->destination_port == b->destination_port &&
           ip_equal(&a->source, &b->source) && ip_equal(&a->destination, &b->destination);
}

#endif
