/* Does in software the offloads that a driver lacks: checksums, and segmentation (GSO). */
#ifndef LINK_OFFLOAD_H
#define LINK_OFFLOAD_H

#include "buf/packet.h"

/* A large frame that would make more segments than this is dropped. */
#define GSO_SEGMENTS_MAX 4096

/*
 * Sets `checksum_start`, `checksum_offset` and `is_ipv6` of a frame that is large or has a partial
 * checksum but came without offsets, as Xen's do. A large frame gets a partial checksum if it has
 * none, as in Linux. Other frames are left alone. Returns false if the frame is not unfragmented
 * TCP or UDP, if it is large and not TCP, or without memory. The packet stays the caller's.
 */
bool offload_locate(struct pool *pool, struct packet *packet, bool bare_ip);

/* Completes a partial checksum. On failure it drops the packet, counted, and returns false. */
bool offload_finish_checksum(struct pool *pool, struct packet *packet);

/* Segments a large frame from front to back. The frame must not change in the meantime. */
struct gso {
    const struct packet *frame;
    size_t header_size;
    size_t payload_size;
    size_t segments;
    size_t ip_start;
    size_t position; /* the payload offset of `cursor` */
    struct cursor cursor;
    uint8_t headers[INLINE_SIZE];
};

/* False unless `frame` is TCP or UDP with a partial checksum, payload and headers that fit. */
bool gso_init(struct gso *gso, const struct packet *frame, bool bare_ip);

/*
 * Returns a packet that shares the payload of `count` segments, starting with number `first`, or
 * NULL without memory. It has a partial checksum, and is large if `count` is over 1. Segments may
 * be skipped, but not revisited.
 */
struct packet *gso_segment(struct pool *pool, struct gso *gso, size_t first, size_t count);

/*
 * Takes a large frame, and cuts it into frames of as many segments as fit in `limit` bytes, or of
 * one. What it cannot cut is dropped and counted.
 */
struct packet_queue gso_split(struct pool *pool, struct packet *frame, bool bare_ip, size_t limit);

#endif
