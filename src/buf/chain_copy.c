/* The chain operations that touch the bytes: write, read, defragment and checksum. */
#include "buf/chain.h"
#include "buf/cluster.h"

/* Whether the chain ends where the filled part of one of `region`'s clusters does. */
static bool ends_at_fill_mark(const struct chain *chain, const struct region *region)
{
    const struct buf *tail = chain->tail;
    return tail && tail->store->kind == STORE_CLUSTER &&
           tail->data + tail->length == tail->store->base + tail->store->filled &&
           (tail->store->filled == tail->store->size ||
            CONTAINER_OF(tail->store, struct cluster, store)->region == region);
}

/*
 * The peer has read these lines before. A short copy waits for each to leave the peer's cache,
 * whereas a long one overwrites whole lines without fetching them.
 */
static void prefetch_for_later_writes(const struct store *store, size_t length)
{
    const size_t end = MIN(store->filled + length + COPY_PIECE, store->size);
    for (size_t at = store->filled + COPY_PIECE; at < end; at += CACHE_LINE)
        PREFETCH_TO_WRITE(store->base + at);
}

size_t chain_fill_last_cluster(struct pool *pool, struct chain *chain, const struct region *region,
                               enum copy_reason reason, const uint8_t *data, size_t length)
{
    if (!ends_at_fill_mark(chain, region))
        return 0;
    struct store *store = chain->tail->store;
    length = MIN(length, store->size - store->filled);
    if (region && length <= COPY_PIECE)
        prefetch_for_later_writes(store, length);
    copy_payload(pool, reason, store->base + store->filled, data, length);
    store->filled += length;
    chain->tail->length += length;
    chain->length += length;
    return length;
}

uint8_t *chain_append_cluster(struct pool *pool, struct chain *chain, struct region *region,
                              size_t size, size_t length)
{
    struct store *store = pool_cluster(pool, region, size);
    if (!store)
        return NULL;
    const bool attached = chain_attach(pool, chain, store, store->base, MIN(length, store->size));
    store_put(store);
    return attached ? chain->tail->data : NULL;
}

size_t chain_add_cluster(struct pool *pool, struct chain *chain, struct region *region, size_t size,
                         enum copy_reason reason, const uint8_t *data, size_t length)
{
    if (!chain_append_cluster(pool, chain, region, size, length))
        return 0;
    copy_payload(pool, reason, chain->tail->data, data, chain->tail->length);
    return chain->tail->length;
}

/*
 * A writer that has filled a cluster is likely to write as much again as is queued. But with half
 * of the memory taken, no cluster is larger than what the chain is about to hold.
 */
static size_t next_cluster_size(const struct pool *pool, const struct chain *chain,
                                const struct region *region, size_t left)
{
    const struct memory *memory = &pool->runtime->memory;
    const size_t size = ends_at_fill_mark(chain, region) ? MAX(left, chain->length) : left;
    if (memory_in_use(memory) <= memory->limit / 2)
        return size;
    const unsigned size_class = cluster_class(size);
    return cluster_size(size_class - (size_class > 0 && cluster_size(size_class) > size));
}

size_t chain_write(struct pool *pool, struct chain *chain, struct region *region,
                   enum copy_reason reason, const void *data, size_t length)
{
    const uint8_t *bytes = data;
    size_t done = length ? chain_fill_last_cluster(pool, chain, region, reason, bytes, length) : 0;
    while (done < length) {
        const size_t left = length - done;
        const size_t size = next_cluster_size(pool, chain, region, left);
        size_t taken = chain_add_cluster(pool, chain, region, size, reason, bytes + done, left);
        if (!taken && size > CLUSTER_MIN)
            taken = chain_add_cluster(pool, chain, region, CLUSTER_MIN, reason, bytes + done, left);
        if (!taken)
            break;
        done += taken;
    }
    return done;
}

void chain_read(struct pool *pool, const struct chain *chain, enum copy_reason reason, void *to,
                size_t length)
{
    uint8_t *at = to;
    for (const struct buf *buf = chain->head; length; buf = buf->next) {
        const size_t size = MIN(length, buf->length);
        copy_payload(pool, reason, at, buf->data, size);
        at += size;
        length -= size;
    }
}

size_t chain_read_at(struct pool *pool, const struct chain *chain, size_t offset,
                     enum copy_reason reason, void *to, size_t length)
{
    length = MIN(length, chain->length - MIN(offset, chain->length));
    pool->runtime->counters.copied[reason] += length;
    chain_peek_pieces(chain, offset, to, length);
    return length;
}

bool chain_peek_pieces(const struct chain *chain, size_t offset, void *to, size_t length)
{
    if (offset > chain->length || length > chain->length - offset)
        return false;
    struct cursor cursor = chain_start(chain);
    cursor_advance(&cursor, offset);
    for (size_t done = 0, size; done < length; done += size) {
        const uint8_t *piece = cursor_take(&cursor, length - done, &size);
        copy_bytes((uint8_t *)to + done, piece, size);
    }
    return true;
}

bool chain_defragment(struct pool *pool, struct chain *chain, struct region *region,
                      enum copy_reason reason)
{
    struct chain copy = {0};
    for (size_t left; (left = chain->length - copy.length) > 0;) {
        if (!chain_append_cluster(pool, &copy, region, left, left)) {
            chain_clear(pool, &copy);
            return false;
        }
    }
    size_t offset = 0;
    for (const struct buf *buf = copy.head; buf; buf = buf->next)
        offset += chain_read_at(pool, chain, offset, reason, buf->data, buf->length);
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        buf->store->copied = true;
    chain_clear(pool, chain);
    *chain = copy;
    return true;
}

uint16_t chain_checksum(const struct pool *pool, const struct chain *chain, size_t offset)
{
    struct cursor cursor = chain_start(chain);
    uint64_t sum = 0;
    if (offset >= chain->length)
        return 0;
    cursor_advance(&cursor, offset);
    for (size_t done = 0, size; done < chain->length - offset; done += size) {
        const uint8_t *piece = cursor_take(&cursor, SIZE_MAX, &size);
        /* At an odd position a piece's bytes swap roles, which folding a shifted sum does too. */
        sum += (uint64_t)pool->runtime->checksum(piece, size) << done % 2 * 8;
    }
    return checksum_fold(sum);
}
