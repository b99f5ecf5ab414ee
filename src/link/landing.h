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
#ifndef LINK_LANDING_H
#define LINK_LANDING_H

#include "link/backup.h"
#include "link/guess.h"
#include "link/link.h"

#define LANDING_RUNGS 4
#define LANDING_PIECES_MAX (LANDING_RUNGS + 1 + STREAM_ARMED_READS)

struct landing {
    struct link_queue *link;
    struct store *rungs[LANDING_RUNGS];
    size_t room; /* of the rungs that memory allowed */
    struct guess guess;
    struct backup backup;
    struct stream_expectation aim; /* of this read; without spaces if it has none */
    size_t landed;                 /* how much of the frame lies in those */
    struct store lease;            /* the packet's hold on them */
};

void landing_init(struct landing *landing, struct link_queue *link);
void landing_destroy(struct landing *landing);

/* Fills `pieces` with the places for the next frame, in order, and returns their count. */
size_t landing_prepare(struct landing *landing, struct dma_segment pieces[LANDING_PIECES_MAX]);

/*
 * Makes a packet of the `length` bytes that were put there, to be delivered or dropped at once.
 * NULL if it was dropped, counted. A frame that fills all the pieces is taken to be cut short.
 */
struct packet *landing_take(struct landing *landing, size_t length);

#endif
