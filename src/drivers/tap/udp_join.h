/*
 * Joins queued datagrams of one flow and one length into a large UDP frame, as UDP_SEGMENT makes
 * one. It takes one write and one pass through the kernel, which cuts it up again at the socket.
 */
#ifndef DRIVERS_TAP_UDP_JOIN_H
#define DRIVERS_TAP_UDP_JOIN_H

#include "buf/packet.h"

/*
 * Returns a new frame that stands for the first `*parts` frames of `queue` and shares their
 * payload, or NULL. The queue must not be empty, and is not changed.
 */
struct packet *udp_join(struct pool *pool, const struct packet_queue *queue, bool bare_ip,
                        size_t *parts);

#endif
