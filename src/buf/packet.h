/* A packet is a chain with its offload metadata: the checksum state and the GSO segment size. */
#ifndef BUF_PACKET_H
#define BUF_PACKET_H

#include "buf/chain.h"

enum checksum_state {
    CHECKSUM_COMPLETE, /* as on a wire: the receiver verifies it */
    CHECKSUM_PARTIAL,  /* the field holds the pseudo-header sum; a receiver does not verify it */
    CHECKSUM_VERIFIED,
};

struct packet {
    struct packet *next;
    struct chain chain;
    uint8_t checksum; /* enum checksum_state, of the TCP or UDP checksum */
    bool is_ipv6;     /* with the next two, set on a partial packet that is to be sent */
    uint16_t checksum_start;
    uint16_t checksum_offset;
    uint16_t segment_size; /* if not 0: a large TCP frame, to be cut into payloads this long */
};

/* A zeroed queue is empty. */
struct packet_queue {
    struct packet *head;
    struct packet *tail;
    size_t count;
    size_t bytes; /* so a queued packet must keep its length */
};

/* An empty packet, or NULL. */
static inline struct packet *packet_new(struct pool *pool)
{
    struct packet *packet = slab_get(&pool->packets);
    if (packet)
        *packet = (struct packet){0};
    return packet;
}

/*
 * A packet of one buffer, which takes over the caller's reference to `store` unless the result is
 * NULL. Pool storage must be filled that far already.
 */
static inline struct packet *packet_around(struct pool *pool, struct store *store, uint8_t *data,
                                           size_t length)
{
    struct buf *buf = slab_get(&pool->bufs);
    struct packet *packet = buf ? slab_get(&pool->packets) : NULL;
    if (!packet) {
        if (buf)
            slab_put(&pool->bufs, buf);
        return NULL;
    }
    *buf = (struct buf){.store = store, .length = length};
    buf->data = data;
    *packet = (struct packet){.chain = {buf, buf, length}};
    return packet;
}

static inline void packet_free(struct pool *pool, struct packet *packet)
{
    chain_clear(pool, &packet->chain);
    slab_put(&pool->packets, packet);
}

/* Counts the reason, and frees the packet unless it is NULL. */
void packet_drop(struct pool *pool, struct packet *packet, enum drop_reason reason);

/* The clone shares the bytes. Returns NULL without memory, which counts as a drop. */
struct packet *packet_clone(struct pool *pool, const struct packet *packet);

/*
 * A packet with the metadata of `first`, a head buffer of `header_size` bytes for the caller to
 * fill, and references to what follows that much in `count` queued packets. NULL without memory.
 */
struct packet *packet_join(struct pool *pool, const struct packet *first, size_t count,
                           size_t header_size);

/* chain_prepend() that keeps `checksum_start` on the transport header. */
static inline uint8_t *packet_prepend(struct pool *pool, struct packet *packet, size_t length)
{
    uint8_t *header = chain_prepend(pool, &packet->chain, length);
    if (header && packet->checksum == CHECKSUM_PARTIAL)
        packet->checksum_start = (uint16_t)(packet->checksum_start + length);
    return header;
}

static inline void packet_queue_push(struct packet_queue *queue, struct packet *packet)
{
    packet->next = NULL;
    if (queue->tail)
        queue->tail->next = packet;
    else
        queue->head = packet;
    queue->tail = packet;
    queue->count++;
    queue->bytes += packet->chain.length;
}

static inline struct packet *packet_queue_pop(struct packet_queue *queue)
{
    struct packet *packet = queue->head;
    if (!packet)
        return NULL;
    queue->head = packet->next;
    if (!queue->head)
        queue->tail = NULL;
    queue->count--;
    queue->bytes -= packet->chain.length;
    return packet;
}

void packet_queue_drop(struct pool *pool, struct packet_queue *queue, enum drop_reason reason);

/* For the self-check: what is wrong with the queue or one of its chains, or NULL. */
const char *packet_queue_audit(const struct packet_queue *queue);

#endif
