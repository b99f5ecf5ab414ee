/* Hands a frame to another link: its share of memory, the one copy, and the new header. */
#include "forward/egress.h"

#include "link/offload.h"
#include "net/internal.h"

bool relay_settle_offloads(struct pool *pool, struct packet *packet, bool bare_ip)
{
    const uint16_t start = packet->checksum_start;
    const uint16_t offset = packet->checksum_offset;
    if (offload_locate(pool, packet, bare_ip) &&
        (start == 0 || (start == packet->checksum_start && offset == packet->checksum_offset)))
        return true;
    if (start == 0 || packet->segment_size) {
        packet_drop(pool, packet, DROP_BAD_OFFLOAD);
        return false;
    }
    /* Linux may leave a checksum inside a tunnel open, which a ring has no way to say. */
    packet->checksum_start = start;
    packet->checksum_offset = offset;
    return offload_finish_checksum(pool, packet);
}

static inline void move_offsets(struct packet *packet, size_t replaced, size_t size)
{
    if (packet->checksum == CHECKSUM_PARTIAL)
        packet->checksum_start = (uint16_t)(packet->checksum_start + size - replaced);
}

uint8_t *relay_make_room(const struct net *net, struct packet *packet, size_t replaced, size_t size)
{
    chain_trim_front(net->pool, &packet->chain, replaced);
    struct store *held =
        net->forces_sharing && packet->chain.head ? packet->chain.head->store : NULL;
    if (held)
        store_get(held);
    uint8_t *room = chain_prepend(net->pool, &packet->chain, size);
    if (held)
        store_put(held);
    if (room)
        move_offsets(packet, replaced, size);
    else
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
    return room;
}

/* The share shrinks as memory fills, so any number of stalled links leave some for the others. */
static inline bool has_room(const struct net *net, const struct link_queue *link)
{
    const struct memory *memory = &net->runtime->memory;
    const struct packet_queue *backlog = &link->backlog;
    const size_t footprint = backlog->count * CLUSTER_MIN + backlog->bytes * 4;
    return backlog->count < EGRESS_QUEUE_FRAMES && backlog->bytes < LINK_QUEUE_BYTES &&
           footprint < (memory->limit - memory_in_use(memory)) / EGRESS_MEMORY_SHARE;
}

/* Without scatter-gather the driver copies each segment of a large frame, which is then the copy.
 */
static inline bool is_worth_moving(const struct link_queue *link, const struct packet *packet,
                                   size_t length)
{
    return link->region && !link->device->abilities.copies_all && length <= CLUSTER_MAX &&
           (!packet->segment_size || link->device->abilities.dma.segments > 1);
}

static inline size_t line_up(size_t offset)
{
    return (offset + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/*
 * Small frames follow each other in the unfilled end of a cluster, which spares allocations and
 * lets the caches of both ends fetch ahead. One whose checksum may yet be written lies alone.
 */
static inline struct store *cluster_for(struct pool *pool, const struct link_queue *link,
                                        const struct packet *packet, size_t length)
{
    const struct packet *last = link->backlog.tail;
    struct store *cluster = last ? last->chain.tail->store : NULL;
    if (cluster && packet->checksum != CHECKSUM_PARTIAL && cluster->size == CLUSTER_MIN &&
        line_up(cluster->filled) + length <= CLUSTER_MIN &&
        store_is_cluster_of(cluster, link->region)) {
        store_get(cluster);
        return cluster;
    }
    cluster = pool_cluster(pool, link->region, length);
    for (size_t at = 0; cluster && last && at < CLUSTER_MIN; at += CACHE_LINE)
        PREFETCH_TO_WRITE(cluster->base + at);
    return cluster;
}

/* Makes the chain's first buffer its only one, and a view of storage whose reference it takes. */
static inline void move_chain(struct pool *pool, struct chain *chain, struct store *store,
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

/* The payload lands behind room for the header, which nobody else has ever seen. */
static inline uint8_t *copy_into_region(struct pool *pool, const struct link_queue *link,
                                        struct packet *packet, size_t replaced, size_t size)
{
    struct chain *chain = &packet->chain;
    const size_t length = chain->length - replaced;
    struct store *cluster = cluster_for(pool, link, packet, size + length);
    if (!cluster) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return NULL;
    }
    const size_t start = line_up(cluster->filled);
    uint8_t *room = cluster->base + start;
    cluster->filled = start + size + length;
    if (chain->head == chain->tail) {
        copy_payload(pool, COPY_FORWARD, room + size, chain->head->data + replaced, length);
    } else if (length > 0) {
        chain_trim_front(pool, chain, replaced);
        chain_read(pool, chain, COPY_FORWARD, room + size, length);
    }
    move_chain(pool, chain, cluster, room, size + length);
    move_offsets(packet, replaced, size);
    return room;
}

uint8_t *relay_stage(const struct net *net, struct link_queue *link, struct packet *packet,
                     size_t replaced, size_t size)
{
    if (!link->device->up || !has_room(net, link)) {
        packet_drop(net->pool, packet, link->device->up ? DROP_LINK_FULL : DROP_LINK_DOWN);
        return NULL;
    }
    if (!is_worth_moving(link, packet, packet->chain.length + size - replaced))
        return relay_make_room(net, packet, replaced, size);
    uint8_t *room = copy_into_region(net->pool, link, packet, replaced, size);
    return room && net->forces_sharing ? relay_make_room(net, packet, size, size) : room;
}
