/* A bad path for what a link sends: a bottleneck with a queue, then loss, delay and reordering. */
#ifndef LINK_IMPAIR_H
#define LINK_IMPAIR_H

#include "link/link.h"

#define IMPAIR_DELAY_MAX (3600 * SECOND)

/* The default queue holds what the rate sends in twice the delay, and at least this. */
#define IMPAIR_QUEUE_MIN (256 * KIB)

/* Segments of one large frame that are due within this time leave together, with the last. */
#define IMPAIR_QUANTUM (100 * MICROSECOND)

/* A reordered packet is late by this time, or by that of so many MTUs at the rate if longer. */
#define IMPAIR_REORDER_TIME MILLISECOND
#define IMPAIR_REORDER_PACKETS 4

/* With this much queued and under way, packets are dropped as by a full queue. */
#define IMPAIR_HELD_BYTES (192 * MIB)
#define IMPAIR_HELD_FRAMES 262144

/*
 * Applies to all that the link sends from now on, and ends with it. A second call replaces the
 * settings; what is under way keeps its place. -EINVAL for a value out of range, -ENOMEM.
 */
int link_impair(struct link_queue *link, const struct impair_settings *settings);

#endif
