/* Copies waiting data out of memory that it may not hold. */
#include "sockbuf/settle.h"

#define PACKED_SIZE (2 * CLUSTER_MIN)

static bool is_worth_holding(const struct buf *buf)
{
    return buf->store->kind == STORE_CLUSTER && buf->length >= buf->store->size / 2;
}

size_t chain_copy_out_to(struct pool *pool, struct chain *owned, struct chain *borrowed)
{
    const struct buf *old_tail = owned->tail;
    while (borrowed->head) {
        const struct buf *buf = borrowed->head;
        const size_t length = buf->length;
        size_t moved = 0;
        if (!is_worth_holding(buf))
            moved = chain_write(pool, owned, NULL, COPY_KEEP, buf->data, length);
        else if (chain_attach(pool, owned, buf->store, buf->data, length))
            moved = length;
        chain_trim_front(pool, borrowed, moved);
        if (moved < length)
            break;
    }
    size_t gained = 0;
    for (const struct buf *buf = old_tail ? old_tail->next : owned->head; buf; buf = buf->next)
        gained += sizeof *buf + sizeof *buf->store + buf->store->size;
    return gained;
}

void chain_compact(struct pool *pool, struct chain *chain)
{
    struct chain packed = {0};
    while (chain->head) {
        const struct buf *buf = chain->head;
        const size_t size = buf->store->size;
        struct chain piece = {0};
        if (size > PACKED_SIZE && buf->length < size - size / 4)
            chain_write(pool, &piece, NULL, COPY_KEEP, buf->data, MIN(buf->length, PACKED_SIZE));
        else
            chain_attach(pool, &piece, buf->store, buf->data, buf->length);
        if (!piece.length)
            break;
        chain_trim_front(pool, chain, piece.length);
        chain_join(&packed, &piece);
    }
    chain_join(&packed, chain);
    *chain = packed;
}
