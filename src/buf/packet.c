#include "buf/packet.h"

void packet_drop(struct pool *pool, struct packet *packet, enum drop_reason reason)
{
    pool->runtime->counters.dropped[reason]++;
    if (packet)
        packet_free(pool, packet);
}

struct packet *packet_clone(struct pool *pool, const struct packet *packet)
{
    struct packet *clone = packet_new(pool);
    struct cursor start = chain_start(&packet->chain);
    if (clone) {
        *clone = *packet;
        clone->chain = (struct chain){0};
        if (chain_share(pool, &clone->chain, &start, packet->chain.length))
            return clone;
    }
    packet_drop(pool, clone, DROP_NO_MEMORY);
    return NULL;
}

struct packet *packet_join(struct pool *pool, const struct packet *first, size_t count,
                           size_t header_size)
{
    struct packet *joined = packet_new(pool);
    if (!joined)
        return NULL;
    *joined = *first;
    joined->chain = (struct chain){0};
    bool is_whole = chain_prepend(pool, &joined->chain, header_size) != NULL;
    for (const struct packet *part = first; is_whole && count > 0; count--, part = part->next) {
        struct cursor payload = chain_start(&part->chain);
        cursor_advance(&payload, header_size);
        is_whole = chain_share(pool, &joined->chain, &payload, part->chain.length - header_size);
    }
    if (is_whole)
        return joined;
    packet_free(pool, joined);
    return NULL;
}

void packet_queue_drop(struct pool *pool, struct packet_queue *queue, enum drop_reason reason)
{
    while (queue->head)
        packet_drop(pool, packet_queue_pop(queue), reason);
}

const char *packet_queue_audit(const struct packet_queue *queue)
{
    const struct packet *last = NULL;
    size_t count = 0;
    size_t bytes = 0;
    for (const struct packet *packet = queue->head; packet && count <= queue->count;
         packet = packet->next) {
        const char *fault = chain_audit(&packet->chain);
        if (fault)
            return fault;
        last = packet;
        count++;
        bytes += packet->chain.length;
    }
    const bool adds_up = count == queue->count && bytes == queue->bytes && last == queue->tail;
    return adds_up ? NULL : "a queue's totals are not those of its packets";
}
