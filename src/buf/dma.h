/*
 * Maps a chain to segments within a device's limits, like BSD's bus_dma. That costs descriptors,
 * and a copy only if the device takes too few segments.
 */
#ifndef BUF_DMA_H
#define BUF_DMA_H

#include "buf/chain.h"

struct dma_limits {
    size_t segments; /* 1 for a link without scatter-gather */
    size_t segment_size;
    size_t boundary; /* a power of two that no segment's addresses cross, or 0 */
    size_t total;
};

struct dma_segment {
    uint8_t *data;
    size_t length;
};

/*
 * Fills `segments`, which has room for `limits->segments`, with `length` bytes at `from`, merging
 * neighbours. Returns their count; -EFBIG if more are needed, -EMSGSIZE past the total.
 */
int dma_map(const struct dma_limits *limits, struct cursor from, size_t length,
            struct dma_segment *segments);

/* How many of the `length` bytes at `from` map into `limits->segments`. Ignores the total. */
size_t dma_fit(const struct dma_limits *limits, struct cursor from, size_t length);

/*
 * Maps a whole chain. If it has too many segments, it is defragmented once into `region` (NULL
 * for the pool's own), counted. Fails as dma_map() does, or with -ENOMEM.
 */
int dma_load(struct pool *pool, const struct dma_limits *limits, struct chain *chain,
             struct region *region, struct dma_segment *segments);

/*
 * Appends views of `store`, which is widened to cover them. Segments that touch become one buffer.
 * Returns false without memory, and the chain then has only some of them.
 */
bool dma_attach(struct pool *pool, struct chain *chain, struct store *store,
                const struct dma_segment *segments, size_t count);

/* A position in an array of segments. */
struct dma_cursor {
    const struct dma_segment *segment;
    size_t offset;
};

/* Takes the next contiguous bytes, up to `limit`. The segments must hold at least one more. */
static inline uint8_t *dma_cursor_take(struct dma_cursor *cursor, size_t limit, size_t *length)
{
    while (cursor->offset == cursor->segment->length)
        *cursor = (struct dma_cursor){cursor->segment + 1, 0};
    uint8_t *data = cursor->segment->data + cursor->offset;
    *length = MIN(limit, cursor->segment->length - cursor->offset);
    cursor->offset += *length;
    return data;
}

/* Copies a frame into the receive buffers of a peer. Its payload counts as COPY_RECEIVE_RING. */
void dma_copy_to_peer(struct pool *pool, const struct chain *chain, struct dma_cursor to);

#endif
