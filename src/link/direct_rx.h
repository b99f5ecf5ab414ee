/*
 * Direct placement for a device, such as TAP, that copies a frame out before we have seen it.
 *
 * The frame's length is known only afterwards, so each read offers a cluster of every size,
 * smallest first. The frame takes the clusters that it reached, and the others stay for the next
 * read. A frame that outgrows the first cluster thus holds at most about four times its length.
 *
 * If the predicted flow (link/flow_predictor.h) has posted reads, their free space replaces the
 * part of the clusters that follows the expected headers. If the payload is that flow's next, it
 * stays there and TCP finds it in place. Otherwise it is moved to the part of the clusters that was
 * left out. Whatever TCP does not accept is restored from a backup (link/read_backup.h) before any
 * handler runs.
 */
#ifndef LINK_DIRECT_RX_H
#define LINK_DIRECT_RX_H

#include "link/flow_predictor.h"
#include "link/link.h"
#include "link/read_backup.h"

#define DIRECT_RX_SEGMENTS_MAX (CLUSTER_CLASSES + 1 + ARMED_READS_MAX)

struct direct_rx {
    struct link_queue *link;
    struct store *clusters[CLUSTER_CLASSES];
    size_t capacity; /* of the clusters that there was memory for */
    struct predictor predictor;
    struct read_backup backup;
    struct tcp_flow_state target; /* of this read; it has no spaces if nothing is placed */
    size_t placed;                /* how much of the frame lies in those spaces */
    struct store placed_store;    /* the packet's reference to them */
};

void direct_rx_init(struct direct_rx *rx, struct link_queue *link);
void direct_rx_destroy(struct direct_rx *rx);

/* Fills `segments` with the buffers for the next frame, and returns their count. */
size_t direct_rx_prepare(struct direct_rx *rx, struct dma_segment segments[DIRECT_RX_SEGMENTS_MAX]);

/*
 * Makes a packet of the `length` bytes that were read, which must be delivered or dropped at once.
 * Returns NULL after a counted drop. A frame that fills all segments is taken to be truncated.
 */
struct packet *direct_rx_complete(struct direct_rx *rx, size_t length);

#endif
