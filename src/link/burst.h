/*
 * Bursts: plain frames, which need no offload and lie in one piece, pass between a driver and a
 * switch as bare bytes, with no packet, buffer or loan. Both calls take only the leading frames
 * that they can, and drop none. The rest go as packets, where everything unusual is judged.
 */
#ifndef LINK_BURST_H
#define LINK_BURST_H

#include "link/link.h"

#define BURST_FRAMES 64
#define BURST_FRAME_MAX (2 * KIB)

static inline bool link_takes_bursts(const struct link_queue *link)
{
    return link->receive_burst && !link->capture && !link->gro.held;
}

/* For a driver's poll. Returns how many frames were dealt with; their memory is free again. */
size_t link_deliver_burst(struct link_queue *link, const struct dma_segment *frames, size_t count);

/*
 * Given their lengths, finds room for frames in the peer's view, and returns for how many. The
 * caller fills all of those before it uses the link again. They leave with the next flush.
 */
size_t link_reserve_burst(struct link_queue *link, struct dma_segment *rooms, size_t count);

#endif
