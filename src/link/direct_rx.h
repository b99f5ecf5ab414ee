/*
 * Direct placement for a device, such as TAP, that copies a frame out before we have seen it.
 *
 * The frame's length is known only afterwards, so each read offers a cluster of every size,
 * smallest first. The frame takes the clusters that it reached, and the others stay for the next
 * read. A frame that outgrows the first cluster thus holds at most about four times its length.
 *
 * If the predicted TCP flow has posted reads, their free space replaces the part of the clusters
 * that follows the expected headers. If the payload is that flow's next, it stays there and TCP
 * finds it in place. Otherwise it is moved to the part of the clusters that was left out. Whatever
 * TCP does not accept is restored from a backup before any handler runs.
 */
#ifndef LINK_DIRECT_RX_H
#define LINK_DIRECT_RX_H

#include "link/link.h"

#define DIRECT_RX_SEGMENTS_MAX (CLUSTER_CLASSES + 1 + ARMED_READS_MAX)

/* Every frame scores the prediction, used or not, so flows that interleave stop placement. */
struct predictor {
    struct tcp_flow_key key;
    size_t header_size; /* 0 until a flow was seen */
    size_t weight;      /* its latest payload, halved by each frame of another flow */
    size_t shortfall;   /* how much shorter than CLUSTER_MAX its recent frames were */
    ptrdiff_t score;    /* bytes of copying that placement saved lately, or would have */
};

/* What the posted reads held. Each byte is saved once, however many reads fall short of it. */
struct read_backup {
    struct store *store; /* a cluster, used as a ring that is indexed by sequence number */
    uint32_t rotation;   /* is added to that index */
    struct tcp_flow_key key;
    uint64_t layout;
    uint32_t sequence; /* of the first byte that is saved */
    uint32_t length;
};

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

/* Frees the buffers. The next direct_rx_prepare(), if there is one, allocates new ones. */
void direct_rx_destroy(struct direct_rx *rx);

/* Fills `segments` with the buffers for the next frame, and returns their count. */
size_t direct_rx_prepare(struct direct_rx *rx, struct dma_segment segments[DIRECT_RX_SEGMENTS_MAX]);

/*
 * Makes a packet of the `length` bytes that were read, which must be delivered or dropped at once.
 * Returns NULL after a counted drop. A frame that fills all segments is taken to be truncated.
 */
struct packet *direct_rx_complete(struct direct_rx *rx, size_t length);

#endif
