/* What a link can see of TCP streams, for placement and coalescing, and what it may ask of them. */
#ifndef LINK_STREAM_H
#define LINK_STREAM_H

#include <stdbool.h>

#include "buf/dma.h"
#include "wire/transport.h"

#define STREAM_HEADERS_MAX (ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + TCP_HEADER_MAX)
#define STREAM_ARMED_READS 2

struct stream_key {
    struct ip_address source;
    struct ip_address destination;
    uint16_t source_port;
    uint16_t destination_port;
};

struct stream_segment {
    struct stream_key key;
    uint32_t sequence;
    uint8_t flags;
    size_t ip_start;
    size_t tcp_start;
    size_t header_size; /* of all layers */
    size_t payload_size;
};

/* A segment of nothing but data, with our copy of its headers. */
struct stream_data {
    struct stream_segment segment;
    uint8_t headers[STREAM_HEADERS_MAX];
};

/* What a stream expects next. It holds until the next frame is delivered. */
struct stream_expectation {
    uint32_t sequence;                             /* after the last byte that has come */
    size_t space_count;                            /* 0 behind a gap */
    struct dma_segment spaces[STREAM_ARMED_READS]; /* where the bytes from there on belong */
    uint64_t layout; /* while it stays the same, each sequence number keeps its place */
    bool is_scratch; /* nobody cares what the spaces hold */
};

/*
 * False unless the stream ends in this stack and is open. Also false behind a gap if it has no
 * SACK, since its sender then counts an ACK for each segment.
 */
typedef bool stream_finder(void *upper, const struct stream_key *key,
                           struct stream_expectation *expectation);

/*
 * Reads the headers, which must lie within the `available` bytes, of a frame of `length`. False
 * unless it is plain TCP: no tag, IP option, extension, fragment or padding. Checks no checksum.
 */
bool stream_parse(const uint8_t *bytes, size_t available, size_t length, bool bare_ip,
                  struct stream_segment *segment);

bool stream_read_data(const struct chain *frame, bool bare_ip, struct stream_data *data);

/* Whether the headers of `first`, whose frame has grown to `length`, can stand for `next` too. */
bool stream_continues(const struct stream_data *first, size_t length,
                      const struct stream_data *next);

static inline bool stream_key_equal(const struct stream_key *a, const struct stream_key *b)
{
    return a->source_port == b->source_port && a->destination_port == b->destination_port &&
           ip_equal(&a->source, &b->source) && ip_equal(&a->destination, &b->destination);
}

#endif
