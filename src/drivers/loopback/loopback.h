/* The loopback link: what a stack sends on it, the same stack receives, where it lies. */
#ifndef DRIVERS_LOOPBACK_LOOPBACK_H
#define DRIVERS_LOOPBACK_LOOPBACK_H

#include "link/link.h"

/* Frames on their way round. Past either, the link's own queue fills and senders wait. */
#define LOOPBACK_QUEUE_BYTES MIB
#define LOOPBACK_QUEUE_FRAMES 256

/* The link is up on return. -ENOMEM. */
int loopback_link_open(struct pool *pool, const struct link_settings *settings,
                       struct link_queue **link);

#endif
