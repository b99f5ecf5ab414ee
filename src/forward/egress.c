#include "forward/egress.h"

#include "net/internal.h"

/* The share shrinks as memory fills, so any number of stalled links leave some for the others. */
static inline bool has_room(const struct link_queue *link)
{
    const struct memory *memory = &link->pool->runtime->memory;
    const struct packet_queue *backlog = &link->backlog;
    const size_t footprint = backlog->count * CLUSTER_MIN + backlog->bytes * 4;
    return backlog->count < EGRESS_QUEUE_FRAMES && backlog->bytes < LINK_QUEUE_BYTES &&
           footprint < (memory->limit - memory_in_use(memory)) / EGRESS_MEMORY_SHARE;
}

/* Without scatter-gather the driver copies each segment of a GSO frame, so that is the one copy. */
static inline bool should_copy(const struct link_queue *link, const struct packet *packet,
                               size_t length)
{
    const struct link_capabilities *caps = &link->device->caps;
    return link->region && !caps->always_copies && length <= CLUSTER_MAX &&
           (!packet->segment_size || caps->dma.segments > 1);
}

static inline size_t align_to_cache_line(size_t offset)
{
    return (offset + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/*
 * Small frames follow each other in the unfilled end of a cluster, which spares allocations and
 * lets the caches of both ends fetch ahead. One whose checksum may yet be written lies alone.
 */
static inline struct store *cluster_for(const struct link_queue *link, const struct packet *packet,
                                        size_t length)
{
    const struct packet *last = link->backlog.tail;
    struct store *cluster = last ? last->chain.tail->store : NULL;
    if (cluster && packet->checksum != CHECKSUM_PARTIAL && cluster->size == CLUSTER_MIN &&
        align_to_cache_line(cluster->filled) + length <= CLUSTER_MIN &&
        store_is_cluster_of(cluster, link->region)) {
        store_get(cluster);
        return cluster;
    }
    cluster = pool_cluster(link->pool, link->region, length);
    for (size_t at = 0; cluster && last && at < CLUSTER_MIN; at += CACHE_LINE)
        PREFETCH_TO_WRITE(cluster->base + at);
    return cluster;
}

/* Makes the chain's first buffer its only one, and a view of storage whose reference it takes. */
static inline void replace_storage(struct pool *pool, struct chain *chain, struct store *store,
                                   uint8_t *data, size_t length)
{
    struct buf *buf = chain->head;
    struct store *old = buf->store;
    if (buf->next)
        chain_truncate(pool, chain, buf->length);
    buf->store = store;
    buf->data = data;
    buf->length = length;
    chain->length = length;
    store_put(old);
}

/* Copies the payload behind `size` bytes of room for headers, and returns that room or NULL. */
static inline uint8_t *copy_into_region(const struct link_queue *link, struct packet *packet,
                                        size_t replaced, size_t size)
{
    struct pool *pool = link->pool;
    struct chain *chain = &packet->chain;
    const size_t length = chain->length - replaced;
    struct store *cluster = cluster_for(link, packet, size + length);
    if (!cluster)
        return NULL;
    const size_t start = align_to_cache_line(cluster->filled);
    uint8_t *room = cluster->base + start;
    cluster->filled = start + size + length;
    if (chain->head == chain->tail) {
        copy_payload(pool, COPY_FORWARD, room + size, chain->head->data + replaced, length);
    } else if (length > 0) {
        chain_trim_front(pool, chain, replaced);
        chain_read(pool, chain, COPY_FORWARD, room + size, length);
    }
    replace_storage(pool, chain, cluster, room, size + length);
    return room;
}

/* If it returns false it has dropped the packet. */
static inline bool replace_headers(const struct link_queue *link, const struct frame *frame,
                                   struct packet *packet, size_t replaced, bool may_copy)
{
    const size_t link_size = link->device->bare_ip ? 0 : ETHERNET_HEADER_SIZE;
    const size_t size = frame->ip_size ? link_size + frame->ip_size : BRIDGE_HEADER_SIZE;
    uint8_t *room;
    if (may_copy && should_copy(link, packet, packet->chain.length + size - replaced)) {
        room = copy_into_region(link, packet, replaced, size);
    } else {
        chain_trim_front(link->pool, &packet->chain, replaced);
        room = chain_prepend(link->pool, &packet->chain, size);
    }
    if (!room) {
        packet_drop(link->pool, packet, DROP_NO_MEMORY);
        return false;
    }
    frame_write_headers(frame, link_size, room);
    if (packet->checksum == CHECKSUM_PARTIAL)
        packet->checksum_start = (uint16_t)(packet->checksum_start + size - replaced);
    link->pool->runtime->counters.events[EVENT_PACKETS_ROUTED] += frame->ip_size != 0;
    return true;
}

void egress_send(struct link_queue *link, const struct frame *frame, struct packet *packet,
                 size_t replaced)
{
    if (!link->device->up || !has_room(link))
        packet_drop(link->pool, packet, link->device->up ? DROP_LINK_FULL : DROP_LINK_DOWN);
    else if (replace_headers(link, frame, packet, replaced, true))
        link_send(link, packet);
}

void egress_send_to_neighbour(struct neighbour *neighbour, const struct frame *frame,
                              struct packet *packet, size_t replaced)
{
    if (replace_headers(neighbour->interface->link, frame, packet, replaced, false))
        neighbour_send(neighbour, packet);
}
