/* Offloads in software: finding the transport header, finishing checksums, cutting large frames. */
#ifndef LINK_OFFLOAD_H
#define LINK_OFFLOAD_H

#include "buf/packet.h"

/* A large frame that would make more segments than this is not cut, but dropped. */
#define GSO_SEGMENTS_MAX 4096

/*
 * For a frame that is partial or large but came without offsets, as Xen's do: sets
 * `checksum_start`, `checksum_offset` and `is_ipv6` from a copy of its headers. A large frame that
 * is not partial is made so, as Linux does. Any other frame is left alone. False if it is not whole
 * TCP or UDP, if it is large and not TCP, or without memory; the packet stays the caller's.
 */
bool offload_locate(struct pool *pool, struct packet *packet, bool bare_ip);

/* Completes a partial checksum. On failure it drops the packet, counted, and returns false. */
bool offload_finish_checksum(struct pool *pool, struct packet *packet);

/* Cuts a large frame, which must stay unchanged meanwhile, from front to back. */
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

/* False unless `frame` is partial TCP with payload, and with headers that fit INLINE_SIZE. */
bool gso_init(struct gso *gso, const struct packet *frame, bool bare_ip);

/*
 * A partial packet that shares the payload of `count` segments from number `first` on, and is
 * large if they are several; NULL without memory. Segments may be skipped, but not revisited.
 */
struct packet *gso_segment(struct pool *pool, struct gso *gso, size_t first, size_t count);

#endif
