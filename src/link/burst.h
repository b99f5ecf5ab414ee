/*
 * Passes bursts of simple frames between a driver and the switch as plain bytes, without making
 * packets of them. A frame is simple if it needs no offload and lies in one piece. Both calls take
 * as many of the leading frames as they can, and drop none. The rest go as packets, which is the
 * only path that handles unusual cases.
 */
#ifndef LINK_BURST_H
#define LINK_BURST_H

#include "link/link.h"

#define BURST_FRAMES 128 /* half of a ring, so that its two ends each have a burst to work on */
#define BURST_FRAME_MAX (2 * KIB)

static inline bool link_takes_bursts(const struct link_queue *link)
{
    return link->receive_burst && !link->capture && !link->gro.held;
}

/* For a driver's poll. Returns how many frames were taken; their memory is free again. */
size_t link_deliver_burst(struct link_queue *link, const struct dma_segment *frames, size_t count);

/*
 * Reserves transmit buffers that the peer can read, given their lengths, and returns how many. The
 * caller fills all of those before it uses the link again. They leave with the next flush.
 */
size_t link_reserve_burst(struct link_queue *link, struct dma_segment *buffers, size_t count);

/*
 * The same for one frame of this stack's own, which is within the MTU and has a partial TCP or UDP
 * checksum. Returns its buffer, or NULL if it has to go as a packet.
 */
uint8_t *link_reserve_frame(struct link_queue *link, size_t length, bool is_ipv6);

#endif
