/*
 * A link to QEMU's stream socket (-netdev stream), on which each Ethernet frame follows its length
 * in four big-endian bytes. One system call carries many frames, and there are no offloads.
 */
#ifndef DRIVERS_STREAM_STREAM_H
#define DRIVERS_STREAM_STREAM_H

#include "api/links.h"
#include "os/unix_connector.h"

/* The link comes up once a peer is there, and again whenever one returns. */
int stream_link_open(struct pool *pool, struct poller *poller,
                     const struct unix_connector_settings *socket,
                     const struct link_settings *settings, struct link_queue **link,
                     struct sheaf_error *error);

#endif
