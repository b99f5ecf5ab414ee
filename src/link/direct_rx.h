/*
 * Where a frame lands, for a driver whose device copies it out before anybody has seen it.
 *
 * Its length is known only afterwards, so each read offers a ladder of clusters. The frame takes
 * the rungs that it reached, and the others stay for the next read. No frame that outgrows the
 * first rung then holds much over four times its length.
 *
 * If the likeliest stream has reads armed, their free space stands in for the part of the ladder
 * that follows the expected headers. Payload that is the stream's next stays there, and TCP finds
 * it in place. Anything else is moved to the part of the ladder that was left out. Wherever TCP
 * accepts nothing, the caller's buffer is restored from a backup before any handler runs.
 */
#ifndef LINK_DIRECT_RX_H
#define LINK_DIRECT_RX_H

#include "link/flow_predictor.h"
#include "link/link.h"
#include "link/read_backup.h"

#define DIRECT_RX_BUFFERS 4
#define DIRECT_RX_SEGMENTS_MAX (DIRECT_RX_BUFFERS + 1 + ARMED_READS_MAX)

struct direct_rx {
    struct link_queue *link;
    struct store *rungs[DIRECT_RX_BUFFERS];
    size_t room; /* of the rungs that memory allowed */
    struct predictor predictor;
    struct backup backup;
    struct tcp_flow_state aim; /* of this read; without spaces if it has none */
    size_t landed;             /* how much of the frame lies in those */
    struct store lease;        /* the packet's hold on them */
};

void direct_rx_init(struct direct_rx *direct_rx, struct link_queue *link);
void direct_rx_destroy(struct direct_rx *direct_rx);

/* Fills `pieces` with the places for the next frame, in order, and returns their count. */
size_t direct_rx_prepare(struct direct_rx *direct_rx,
                         struct dma_segment pieces[DIRECT_RX_SEGMENTS_MAX]);

/*
 * Makes a packet of the `length` bytes that were put there, to be delivered or dropped at once.
 * NULL if it was dropped, counted. A frame that fills all the pieces is taken to be cut short.
 */
struct packet *direct_rx_complete(struct direct_rx *direct_rx, size_t length);

#endif
