/* Lays a frame out in pages that the peer can read, copying as little as it can. */
#ifndef DRIVERS_NETIF_STAGING_H
#define DRIVERS_NETIF_STAGING_H

#include "drivers/netif/connection.h"

#define HEADER_ROOM ((size_t)256)

static inline bool staging_in_region(const struct grant_space *space, const struct buf *buf)
{
    return (uintptr_t)buf->data - space->region_start < space->region_size;
}

/* staging_map() for a chain of any shape. */
int staging_map_any(const struct connection *connection, struct chain *chain, uint8_t *room,
                    struct dma_segment *segments);

static inline bool staging_is_one_slot(const struct connection *connection, const struct buf *buf)
{
    return staging_in_region(connection->space, buf) &&
           (connection->uses_runs || (uintptr_t)buf->data % NETIF_PAGE + buf->length <= NETIF_PAGE);
}

/*
 * Fills up to NETIF_SLOTS_SENT segments of the region, one for each slot, and returns their count
 * or -ENOMEM. Headers are copied to `room`. The chain may change its storage, never its bytes, and
 * staging it again copies no payload. It must fit the link's total and hold a header.
 */
static inline int staging_map(const struct connection *connection, struct chain *chain,
                              uint8_t *room, struct dma_segment *segments)
{
    const struct buf *head = chain->head;
    const struct buf *body = head->next;
    if (!body && staging_is_one_slot(connection, head)) {
        segments[0] = (struct dma_segment){head->data, head->length};
        return 1;
    }
    if (head->store->kind != STORE_INLINE || head->length < NETIF_FRAME_MIN ||
        (body && (body->next || connection->link->device->abilities.dma.segments < 2 ||
                  !staging_is_one_slot(connection, body))))
        return staging_map_any(connection, chain, room, segments);
    segments[0] = (struct dma_segment){memcpy(room, head->data, head->length), head->length};
    if (!body)
        return 1;
    segments[1] = (struct dma_segment){body->data, body->length};
    return 2;
}

#endif
