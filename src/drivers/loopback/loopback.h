/* The loopback link delivers what a stack sends back to that stack, without a copy. */
#ifndef DRIVERS_LOOPBACK_LOOPBACK_H
#define DRIVERS_LOOPBACK_LOOPBACK_H

#include "api/links.h"

/* The limits on frames in transit. Past either, the backlog fills and senders wait. */
#define LOOPBACK_QUEUE_BYTES MIB
#define LOOPBACK_QUEUE_FRAMES 256

/* The link is up on return. -ENOMEM. */
int loopback_link_open(struct pool *pool, const struct link_settings *settings,
                       struct link_queue **link);

#endif
