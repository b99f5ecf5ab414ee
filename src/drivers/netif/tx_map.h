/*
 * Maps a frame to slots in memory that the peer can read. Headers are copied to a small buffer,
 * payload in the link's region stays where it is, and other payload is copied into the region.
 */
#ifndef DRIVERS_NETIF_TX_MAP_H
#define DRIVERS_NETIF_TX_MAP_H

#include "drivers/netif/connection.h"

#define TX_HEADER_SIZE ((size_t)256)

static inline bool tx_map_in_region(const struct grant_space *space, const struct buf *buf)
{
    return (uintptr_t)buf->data - space->region_start < space->region_size &&
           !(space->has_private_buffers && buf->store->kind == STORE_CALLER);
}

/* tx_map() for a chain of any shape. */
int tx_map_slow(const struct connection *connection, struct chain *chain, uint8_t *header_buffer,
                struct dma_segment *segments);

static inline bool tx_map_is_one_slot(const struct connection *connection, const struct buf *buf)
{
    return tx_map_in_region(connection->space, buf) &&
           (connection->uses_runs || (uintptr_t)buf->data % NETIF_PAGE + buf->length <= NETIF_PAGE);
}

/*
 * Fills in up to NETIF_SLOTS_SENT segments of the region, one for each slot, and returns their
 * count or -ENOMEM. The chain may change its storage but never its bytes, and mapping it again
 * copies no payload. It must hold an Ethernet header and be within the link's limit.
 */
static inline int tx_map(const struct connection *connection, struct chain *chain,
                         uint8_t *header_buffer, struct dma_segment *segments)
{
    const struct buf *head = chain->head;
    const struct buf *body = head->next;
    if (!body && tx_map_is_one_slot(connection, head)) {
        segments[0] = (struct dma_segment){head->data, head->length};
        return 1;
    }
    if (head->store->kind != STORE_INLINE || head->length < NETIF_FRAME_MIN ||
        (body && (body->next || connection->link->device->caps.dma.segments < 2 ||
                  !tx_map_is_one_slot(connection, body))))
        return tx_map_slow(connection, chain, header_buffer, segments);
    segments[0] =
        (struct dma_segment){memcpy(header_buffer, head->data, head->length), head->length};
    if (!body)
        return 1;
    segments[1] = (struct dma_segment){body->data, body->length};
    return 2;
}

#endif
