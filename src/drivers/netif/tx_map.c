#include "drivers/netif/tx_map.h"

#include <errno.h>

/* The part of a chain that follows the bytes for the header buffer. */
struct body {
    struct cursor start;
    size_t length;
};

static size_t left_in_buf(struct cursor cursor)
{
    return (size_t)(cursor.buf->data + cursor.buf->length - cursor.at);
}

/* The leading inline buffers, or more if the first slot would not hold an Ethernet header. */
static size_t header_length(const struct connection *connection, const struct chain *chain)
{
    const struct buf *head = chain->head;
    if (head->store->kind == STORE_INLINE) {
        size_t length = 0;
        for (const struct buf *buf = head; buf && buf->store->kind == STORE_INLINE; buf = buf->next)
            length += buf->length;
        return MIN(MAX(length, NETIF_FRAME_MIN), TX_HEADER_SIZE);
    }
    const size_t in_page = NETIF_PAGE - (uintptr_t)head->data % NETIF_PAGE;
    const bool is_cut = !connection->uses_runs && tx_map_in_region(connection->space, head);
    const size_t first = is_cut ? MIN(head->length, in_page) : head->length;
    return first < NETIF_FRAME_MIN ? NETIF_FRAME_MIN : 0;
}

static struct body body_of(const struct chain *chain, size_t header)
{
    struct body body = {chain_start(chain), chain->length - header};
    cursor_advance(&body.start, header);
    return body;
}

/* How many bytes from `from` on lie on the same side of the region's edge. */
static size_t run_length(const struct grant_space *space, struct cursor from)
{
    const bool inside = tx_map_in_region(space, from.buf);
    size_t length = left_in_buf(from);
    for (const struct buf *buf = from.buf->next; buf && tx_map_in_region(space, buf) == inside;
         buf = buf->next)
        length += buf->length;
    return length;
}

/* Whether the body would fit the limits once each run outside the region had its own clusters. */
static bool fits_after_bounce(const struct grant_space *space, struct dma_limits limits,
                              struct body body, struct dma_segment *scratch)
{
    while (body.length > 0 && limits.segments > 0) {
        const size_t length = run_length(space, body.start);
        const size_t piece = MIN(limits.segment_size, CLUSTER_MAX);
        const int count = tx_map_in_region(space, body.start.buf)
                              ? dma_map(&limits, body.start, length, scratch)
                              : (int)((length + piece - 1) / piece);
        if (count < 0 || (size_t)count > limits.segments)
            return false;
        limits.segments -= (size_t)count;
        cursor_advance(&body.start, length);
        body.length -= length;
    }
    return body.length == 0;
}

/* Appends a cluster of the region with a copy of `length` bytes. The `header` is not counted. */
static bool append_cluster(const struct connection *connection, struct chain *chain,
                           struct cursor *from, size_t length, size_t header)
{
    struct pool *pool = connection->link->pool;
    uint8_t *to = chain_append_cluster(pool, chain, connection->space->region, length, length);
    for (size_t done = 0; to && done < length;) {
        const size_t step = MIN(left_in_buf(*from), (done < header ? header : length) - done);
        if (done < header) {
            memcpy(to + done, from->at, step);
        } else {
            const bool inside = tx_map_in_region(connection->space, from->buf);
            copy_payload(pool, inside ? COPY_DEFRAGMENT : COPY_BOUNCE, to + done, from->at, step);
            from->buf->store->copied = true;
        }
        cursor_advance(from, step);
        done += step;
    }
    return to != NULL;
}

static bool append_copy(const struct connection *connection, struct chain *chain,
                        struct cursor *from, size_t length, size_t header)
{
    for (size_t done = 0; done < length; done += CLUSTER_MAX) {
        if (!append_cluster(connection, chain, from, MIN(length - done, CLUSTER_MAX),
                            done ? 0 : header))
            return false;
    }
    return true;
}

static bool append_bounced(const struct connection *connection, struct chain *chain,
                           struct body body)
{
    while (body.length > 0) {
        const size_t length = run_length(connection->space, body.start);
        const bool appended = tx_map_in_region(connection->space, body.start.buf)
                                  ? chain_share(connection->link->pool, chain, &body.start, length)
                                  : append_copy(connection, chain, &body.start, length, 0);
        if (!appended)
            return false;
        body.length -= length;
    }
    return true;
}

/* Moves into the region what lies outside it; or everything, if the slots would not suffice. */
static bool rebuild(const struct connection *connection, struct chain *chain, size_t header,
                    const struct dma_limits *limits, struct dma_segment *scratch)
{
    struct pool *pool = connection->link->pool;
    const struct body body = body_of(chain, header);
    struct cursor start = body_of(chain, 0).start;
    struct chain rebuilt = {0};
    bool done;
    if (fits_after_bounce(connection->space, *limits, body, scratch))
        done = (header == 0 || chain_share(pool, &rebuilt, &start, header)) &&
               append_bounced(connection, &rebuilt, body);
    else
        done = append_copy(connection, &rebuilt, &start, chain->length, header);
    if (!done) {
        chain_clear(pool, &rebuilt);
        return false;
    }
    chain_clear(pool, chain);
    *chain = rebuilt;
    return true;
}

/* The count of the body's segments, or less than 0 if it cannot go as it lies. */
static int map_in_place(const struct grant_space *space, const struct dma_limits *limits,
                        struct body body, struct dma_segment *segments)
{
    if (body.length == 0)
        return 0;
    for (const struct buf *buf = body.start.buf; buf; buf = buf->next)
        if (!tx_map_in_region(space, buf))
            return -EFBIG;
    return dma_map(limits, body.start, body.length, segments);
}

int tx_map_slow(const struct connection *connection, struct chain *chain, uint8_t *header_buffer,
                struct dma_segment *segments)
{
    /* A rebuilt chain always maps, so this goes round at most twice. */
    for (;;) {
        const size_t header = header_length(connection, chain);
        const size_t first = header > 0;
        struct dma_limits limits = connection->link->device->caps.dma;
        limits.segments -= first;
        const int count =
            map_in_place(connection->space, &limits, body_of(chain, header), segments + first);
        if (count >= 0) {
            if (header > 0 && chain_peek(chain, 0, header_buffer, header))
                segments[0] = (struct dma_segment){header_buffer, header};
            return count + (int)first;
        }
        if (!rebuild(connection, chain, header, &limits, segments))
            return -ENOMEM;
    }
}
