/*
 * Emulates a bad network path for what a link sends, as Linux's netem does: a bottleneck with a
 * queue, followed by loss, delay and reordering.
 */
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

/* With this much queued or delayed, further packets are dropped as if the queue were full. */
#define IMPAIR_HELD_BYTES (192 * MIB)
#define IMPAIR_HELD_FRAMES 262144

/*
 * Applies to everything that the link sends from now on, until it is destroyed. A second call
 * replaces the settings, and packets that are under way keep their order. Returns -EINVAL for a
 * value out of range, or -ENOMEM.
 */
int link_impair(struct link_queue *link, const struct impair_settings *settings);

#endif
