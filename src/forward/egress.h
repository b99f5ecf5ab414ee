/*
 * Handing a frame that came in on one link to another, for the bridge and the router. A link whose
 * peer reads a region gets the one copy there. Any other link gets the payload where it lies.
 */
#ifndef FORWARD_EGRESS_H
#define FORWARD_EGRESS_H

#include "net/net.h"

/* What may wait for one link, in frames and as a part of the memory that is still free. */
#define EGRESS_QUEUE_FRAMES 1024
#define EGRESS_MEMORY_SHARE 16

/*
 * Gives a partial or large frame offsets that every link agrees on, or else a whole checksum. If it
 * returns false it has dropped the packet.
 */
bool relay_settle_offloads(struct pool *pool, struct packet *packet, bool bare_ip);

/*
 * Puts room for a header of `size` bytes in place of the first `replaced`, for the caller to fill
 * from its checked copy. That room is the leading space of a writable buffer, or a buffer of its
 * own before a shared one. If it returns NULL it has dropped the packet.
 */
uint8_t *relay_make_room(const struct net *net, struct packet *packet, size_t replaced,
                         size_t size);

/* The same for a packet that link_send() is to get next: it makes the copy, if there is one. */
uint8_t *relay_stage(const struct net *net, struct link_queue *link, struct packet *packet,
                     size_t replaced, size_t size);

#endif
