/*
 * Forwards a burst of bare frames by copying each straight into its output link's buffer. It has
 * the stages of datapath.c, but knows only ordinary frames and ends the burst at any other. That
 * keeps its loops short, and they are all that a small frame costs.
 */
#include "forward/batch.h"
#include "forward/ip_check.h"

/* A short frame's payload is copied in one or two pieces of this size, without a call. */
#define SHORT_COPY ((size_t)32)

#define IPV4_WITHOUT_OPTIONS 0x45 /* the version and the header's length */

struct burst {
    struct batch batch;
    const struct dma_segment *from;
    size_t query_count;
    struct link_queue *links[BATCH_MAX]; /* NULL until a routed frame's next hop is found */
    struct dma_segment to[BATCH_MAX];
};

/* What a link header, with the two bytes after it, says about all the frames that have it. */
enum kind {
    KIND_EXCEPTION,
    KIND_BRIDGED,
    KIND_IPV4, /* without options */
    KIND_IPV6,
};

static enum kind check_link_header(struct batch *batch, const struct frame *frame,
                                   struct link_queue **bridged_to)
{
    const enum verdict verdict = batch_check_destination(batch, frame);
    *bridged_to = NULL;
    if (!batch_knows_source(batch, frame))
        return KIND_EXCEPTION;
    if (verdict == VERDICT_BRIDGE) {
        *bridged_to = batch_bridge(batch, frame);
        return *bridged_to ? KIND_BRIDGED : KIND_EXCEPTION;
    }
    if (verdict != VERDICT_ROUTE || !batch->router)
        return KIND_EXCEPTION;
    if (frame_type(frame) == ETHERNET_IPV6)
        return KIND_IPV6;
    return frame_type(frame) == ETHERNET_IPV4 ? KIND_IPV4 : KIND_EXCEPTION;
}

/* Copies and checks the IP header, and starts its lookup. Returns whether it is an ordinary one. */
static ALWAYS_INLINE bool check_ip_header(struct ip_checker *checker, const struct fib *fib,
                                          struct dma_segment from, struct frame *frame,
                                          struct fib_query *query, bool is_ipv6)
{
    const size_t size = is_ipv6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE;
    if (from.length < ETHERNET_HEADER_SIZE + size)
        return false;
    memcpy(frame->ip, from.data + ETHERNET_HEADER_SIZE, size);
    frame->link_size = ETHERNET_HEADER_SIZE;
    frame->ip_size = (uint8_t)size;
    frame->is_ipv6 = is_ipv6;
    if ((!is_ipv6 && frame->ip[0] != IPV4_WITHOUT_OPTIONS) ||
        ip_check(checker, frame) != VERDICT_ROUTE)
        return false;
    const size_t destination = is_ipv6 ? IPV6_DESTINATION_OFFSET : IPV4_DESTINATION_OFFSET;
    *query = fib_lookup_start(fib, frame->ip + destination, is_ipv6);
    return true;
}

/* This and the next return how many of the leading frames are still ordinary ones. */
static size_t check_headers(struct burst *burst, size_t count)
{
    struct batch *batch = &burst->batch;
    const struct dma_segment *from = burst->from;
    const struct fib fib = batch->router ? batch->router->fib : (struct fib){0};
    struct ip_checker checker = ip_checker_for(batch->interface);
    struct fib_query *query = batch->queries;
    struct link_queue *bridged_to = NULL;
    enum kind kind = KIND_EXCEPTION;
    size_t i = 0;
    for (struct frame *frame = batch->frames; i < count; i++, frame++) {
        if (from[i].length < BRIDGE_HEADER_SIZE)
            break;
        memcpy(frame->ethernet, from[i].data, BRIDGE_HEADER_SIZE);
        if (i == 0 || memcmp(frame->ethernet, frame[-1].ethernet, BRIDGE_HEADER_SIZE) != 0)
            kind = check_link_header(batch, frame, &bridged_to);
        frame->length = (uint32_t)from[i].length;
        if (kind == KIND_IPV4) {
            if (!check_ip_header(&checker, &fib, from[i], frame, query, false))
                break;
            query++;
        } else if (kind == KIND_BRIDGED) {
            frame->ip_size = 0;
        } else {
            if (kind != KIND_IPV6 || !check_ip_header(&checker, &fib, from[i], frame, query, true))
                break;
            query++;
        }
        burst->links[i] = bridged_to;
        burst->to[i].length = frame->length;
    }
    burst->query_count = (size_t)(query - batch->queries);
    return i;
}

static size_t find_next_hops(struct burst *burst, size_t count)
{
    struct batch *batch = &burst->batch;
    const struct fib_query *query = batch->queries;
    fib_lookup_finish(&batch->router->fib, batch->queries, burst->query_count);
    for (size_t i = 0; i < count; i++) {
        if (burst->links[i])
            continue;
        const size_t length = burst->to[i].length - ETHERNET_HEADER_SIZE;
        burst->links[i] = batch_route(batch, &batch->frames[i], query++->result, length);
        if (!burst->links[i])
            return i;
    }
    return count;
}

/* The two may overlap, as in copy_bytes(). Halves fit registers on any target. */
static inline void copy_short(uint8_t *to, const uint8_t *from)
{
    memmove(to, from, SHORT_COPY / 2);
    memmove(to + SHORT_COPY / 2, from + SHORT_COPY / 2, SHORT_COPY / 2);
}

/* Returns how many bytes of payload it copied. `ip_size` is the frame's, as a constant. */
static ALWAYS_INLINE size_t fill_buffer(struct dma_segment to, const uint8_t *from,
                                        const struct frame *frame, size_t ip_size)
{
    const size_t size = ip_size ? ETHERNET_HEADER_SIZE + ip_size : BRIDGE_HEADER_SIZE;
    if (to.length >= SHORT_COPY && to.length <= MAX(size + SHORT_COPY, 2 * SHORT_COPY)) {
        /* These may overlap the headers, which are therefore written afterwards. */
        copy_short(to.data + to.length - SHORT_COPY, from + to.length - SHORT_COPY);
        if (size < SHORT_COPY)
            copy_short(to.data, from);
    } else {
        copy_bytes(to.data + size, from + size, to.length - size);
    }
    frame_write_sized_headers(frame, ETHERNET_HEADER_SIZE, ip_size, ip_size == IPV6_HEADER_SIZE,
                              to.data);
    return to.length - size;
}

/* Fills the buffers that a link has reserved, from frame `first` up to `end`. */
static void fill_buffers(const struct burst *burst, size_t first, size_t end,
                         struct counters *counters)
{
    const struct dma_segment *from = burst->from;
    const struct dma_segment *to = burst->to;
    size_t copied = 0;
    size_t bridged = 0;
    for (size_t i = first; i < end; i++) {
        const struct frame *frame = &burst->batch.frames[i];
        /* The drivers have prefetched the first line of each. */
        for (size_t at = CACHE_LINE; at < to[i].length && i + 1 < end && at < to[i + 1].length;
             at += CACHE_LINE) {
            PREFETCH(from[i + 1].data + at);
            PREFETCH_TO_WRITE(to[i + 1].data + at);
        }
        if (frame->ip_size == IPV4_HEADER_SIZE) {
            copied += fill_buffer(to[i], from[i].data, frame, IPV4_HEADER_SIZE);
        } else if (frame->ip_size == IPV6_HEADER_SIZE) {
            copied += fill_buffer(to[i], from[i].data, frame, IPV6_HEADER_SIZE);
        } else {
            copied += fill_buffer(to[i], from[i].data, frame, 0);
            bridged++;
        }
    }
    counters->copied[COPY_FORWARD] += copied;
    counters->events[EVENT_PACKETS_ROUTED] += end - first - bridged;
    counters->events[EVENT_FRAMES_EXPRESS] += end - first;
}

size_t switch_port_input_burst(struct switch_port *port, const struct dma_segment *frames,
                               size_t count)
{
    struct burst burst;
    datapath_flush(port->datapath);
    if (port->datapath->exceptions.head)
        return 0;
    batch_start(&burst.batch, port);
    burst.from = frames;
    count = check_headers(&burst, count);
    if (burst.query_count > 0)
        count = find_next_hops(&burst, count);
    size_t sent = 0;
    for (size_t end = 0; sent == end && sent < count;) {
        struct link_queue *link = burst.links[sent];
        while (end < count && burst.links[end] == link)
            end++;
        const size_t reserved = link_reserve_burst(link, burst.to + sent, end - sent);
        fill_buffers(&burst, sent, sent + reserved, &link->pool->runtime->counters);
        sent += reserved;
    }
    if (sent > 0)
        batch_record_sample(&burst.batch, burst.links[sent - 1]);
    return sent;
}
