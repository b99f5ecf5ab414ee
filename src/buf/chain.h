/*
 * A chain is a list of buffers, like BSD's mbuf chain. Each buffer is a view of some storage and
 * holds one reference to it. No buffer in a chain is empty. A call that fails leaves the bytes of
 * its chains as they were.
 */
#ifndef BUF_CHAIN_H
#define BUF_CHAIN_H

#include "buf/pool.h"

struct buf {
    struct buf *next;
    struct store *store;
    uint8_t *data;
    size_t length;
};

/* A zeroed chain is empty. */
struct chain {
    struct buf *head;
    struct buf *tail;
    size_t length;
};

/*
 * A position in a chain, possibly just past the end of `buf`. It stays valid when the chain grows,
 * and when bytes before it are trimmed unless `buf` goes with them.
 */
struct cursor {
    const struct buf *buf;
    uint8_t *at;
};

static inline struct cursor chain_start(const struct chain *chain)
{
    return (struct cursor){chain->head, chain->head ? chain->head->data : NULL};
}

/* Takes the next contiguous bytes, up to `limit`. The chain must hold at least one more. */
static inline uint8_t *cursor_take(struct cursor *cursor, size_t limit, size_t *length)
{
    if (cursor->at == cursor->buf->data + cursor->buf->length) {
        cursor->buf = cursor->buf->next;
        cursor->at = cursor->buf->data;
    }
    uint8_t *piece = cursor->at;
    *length = MIN(limit, (size_t)(cursor->buf->data + cursor->buf->length - piece));
    cursor->at += *length;
    return piece;
}

static inline bool chain_has_kind(const struct chain *chain, enum store_kind kind)
{
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        if (buf->store->kind == kind)
            return true;
    return false;
}

/* Whether all of it lies in the pool's own storage. */
static inline bool chain_is_pooled(const struct chain *chain)
{
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        if (buf->store->kind > STORE_CLUSTER)
            return false;
    return true;
}

/* The chain must hold `length` more bytes. If any follow those, the cursor ends up on one. */
void cursor_advance(struct cursor *cursor, size_t length);

void chain_clear(struct pool *pool, struct chain *chain);

/* Appends a view of `store`, taking a new reference. */
bool chain_attach(struct pool *pool, struct chain *chain, struct store *store, uint8_t *data,
                  size_t length);

/* Moves all of `more` to the end of `chain`. */
void chain_join(struct chain *chain, struct chain *more);

/* Appends references to `length` bytes at `from`, and advances it as cursor_advance() does. */
bool chain_share(struct pool *pool, struct chain *chain, struct cursor *from, size_t length);

void chain_trim_front(struct pool *pool, struct chain *chain, size_t length);
void chain_truncate(struct pool *pool, struct chain *chain, size_t length);

/*
 * Adds `length` bytes (up to INLINE_SIZE) in front, for the caller to fill; NULL without memory.
 * They go in the leading space of writable storage, or else in a new inline buffer.
 */
uint8_t *chain_prepend(struct pool *pool, struct chain *chain, size_t length);

/* Makes the first `length` bytes (headers, up to INLINE_SIZE) contiguous and writable, or NULL. */
uint8_t *chain_pull_up(struct pool *pool, struct chain *chain, size_t length);

/*
 * Appends a counted copy of `data`, in clusters of `region` (NULL for the pool's own). It first
 * uses the never-filled end of the last cluster, if that is from the same place; so small writes
 * do not lengthen the chain. Returns how many bytes it took before memory ran out.
 */
size_t chain_write(struct pool *pool, struct chain *chain, struct region *region,
                   enum copy_reason reason, const void *data, size_t length);

/*
 * Appends the smallest cluster that holds `size`, or else the largest, with as much of `length` as
 * fits for the caller to fill. Returns those bytes, or NULL without memory.
 */
uint8_t *chain_append_cluster(struct pool *pool, struct chain *chain, struct region *region,
                              size_t size, size_t length);

/* A counted copy of the first `length` bytes, which the chain must hold. */
void chain_read(struct pool *pool, const struct chain *chain, enum copy_reason reason, void *to,
                size_t length);

/* The same from `offset` on, as far as the chain goes. Returns the count. */
size_t chain_read_at(struct pool *pool, const struct chain *chain, size_t offset,
                     enum copy_reason reason, void *to, size_t length);

bool chain_peek_pieces(const struct chain *chain, size_t offset, void *to, size_t length);

/* Copies header bytes out, to be checked and then used. False if the chain is too short. */
static inline bool chain_peek(const struct chain *chain, size_t offset, void *to, size_t length)
{
    const struct buf *head = chain->head;
    if (!head || offset + length > head->length)
        return chain_peek_pieces(chain, offset, to, length);
    memcpy(to, head->data + offset, length);
    return true;
}

/*
 * Replaces the chain by a counted copy in the fewest clusters of `region` (NULL for the pool's
 * own), starting at a cluster's first byte. Marks the old storage as copied.
 */
bool chain_defragment(struct pool *pool, struct chain *chain, struct region *region,
                      enum copy_reason reason);

/* Whether no other chain shares its storage, except for clusters of `region`, which may be NULL. */
bool chain_is_private(const struct chain *chain, const struct region *region);

/* Makes its pool storage return to `pool`, which must have the same allocator as the old one. */
void chain_change_pool(const struct chain *chain, struct pool *pool);

/* The folded sum of the bytes from `offset` to the end, not inverted. */
uint16_t chain_checksum(const struct pool *pool, const struct chain *chain, size_t offset);

/* For the self-check: returns what is wrong with the chain, or NULL. */
const char *chain_audit(const struct chain *chain);

#endif
