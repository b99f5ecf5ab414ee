#include "buf/dma.h"

#include <errno.h>

/* How long a segment that starts at `data` may be. */
static size_t longest_at(const struct dma_limits *limits, const uint8_t *data)
{
    if (!limits->boundary)
        return limits->segment_size;
    const size_t to_boundary = limits->boundary - ((uintptr_t)data & (limits->boundary - 1));
    return MIN(limits->segment_size, to_boundary);
}

/* Returns how many bytes fit, in `*count` segments. Those are stored unless `segments` is NULL. */
static inline size_t cut(const struct dma_limits *limits, struct cursor from, size_t length,
                         struct dma_segment *segments, size_t *count)
{
    const uint8_t *end = NULL; /* of the latest segment, which can grow by `room` */
    size_t room = 0;
    size_t used = 0;
    size_t done = 0;
    uint8_t *piece = NULL;
    size_t piece_size = 0;
    while (done < length) {
        if (!piece_size)
            piece = cursor_take(&from, length - done, &piece_size);
        if (piece != end || !room) {
            if (used == limits->segments)
                break;
            if (segments)
                segments[used] = (struct dma_segment){piece, 0};
            used++;
            room = longest_at(limits, piece);
        }
        const size_t size = MIN(piece_size, room);
        if (segments)
            segments[used - 1].length += size;
        piece += size;
        piece_size -= size;
        room -= size;
        done += size;
        end = piece;
    }
    *count = used;
    return done;
}

int dma_map(const struct dma_limits *limits, struct cursor from, size_t length,
            struct dma_segment *segments)
{
    size_t count;
    if (length > limits->total)
        return -EMSGSIZE;
    return cut(limits, from, length, segments, &count) == length ? (int)count : -EFBIG;
}

size_t dma_fit(const struct dma_limits *limits, struct cursor from, size_t length)
{
    size_t count;
    return cut(limits, from, length, NULL, &count);
}

int dma_load(struct pool *pool, const struct dma_limits *limits, struct chain *chain,
             struct region *region, struct dma_segment *segments)
{
    const int count = dma_map(limits, chain_start(chain), chain->length, segments);
    if (count != -EFBIG)
        return count;
    if (!chain_defragment(pool, chain, region, COPY_DEFRAGMENT))
        return -ENOMEM;
    return dma_map(limits, chain_start(chain), chain->length, segments);
}

bool dma_attach(struct pool *pool, struct chain *chain, struct store *store,
                const struct dma_segment *segments, size_t count)
{
    for (size_t i = 0; i < count;) {
        uint8_t *start = segments[i].data;
        size_t length = segments[i++].length;
        if (length == 0)
            continue;
        for (; i < count && segments[i].data == start + length; i++)
            length += segments[i].length;
        PREFETCH(start);
        store_span(store, start, length);
        if (!chain_attach(pool, chain, store, start, length))
            return false;
    }
    return true;
}

void dma_copy_to_peer(struct pool *pool, const struct chain *chain, struct dma_cursor to)
{
    for (const struct buf *buf = chain->head; buf; buf = buf->next) {
        for (size_t done = 0, size; done < buf->length; done += size) {
            uint8_t *place = dma_cursor_take(&to, buf->length - done, &size);
            if (buf->store->kind == STORE_INLINE)
                memcpy(place, buf->data + done, size);
            else
                copy_payload(pool, COPY_RECEIVE_RING, place, buf->data + done, size);
        }
        buf->store->copied = true;
    }
}
