/*
 * The forwarding path. A batch of frames from one port goes through it in stages, so that the cache
 * misses of each stage overlap:
 *
 *   1. copy each frame's headers, and start the route lookups;
 *   2. check the IP headers, and finish the lookups;
 *   3. find each frame's output link, in the bridge's table or among the cached next hops;
 *   4. write the new headers and send.
 *
 * A frame that has no output link after stage 3 is an exception. A batch is either packets or a
 * burst of bare frames. The two differ only in stage 4, and in what happens at an exception.
 */
#include "forward/bridge.h"
#include "forward/egress.h"
#include "forward/host_tracking.h"
#include "forward/ip_check.h"
#include "forward/router.h"
#include "link/burst.h"

#define BATCH_MAX BURST_FRAMES
#define NO_FDB_KEY UINT64_MAX

_Static_assert(FORWARD_BATCH_PACKETS <= BATCH_MAX && BATCH_MAX <= FIB_QUERIES_MAX,
               "a batch is looked up at once");

struct batch {
    struct switch_port *port;
    struct bridge *bridge;       /* the port's, or NULL */
    struct router *router;       /* or NULL */
    struct interface *interface; /* that has the addresses of the port's network */
    struct mac_address own_mac;
    bool is_bare_ip; /* which a link with bursts never is */

    /* Frames that follow each other on a bridge mostly have the same source, or the same header. */
    uint64_t last_source; /* which was learnt */
    bool has_last_header;
    uint8_t last_header[BRIDGE_HEADER_SIZE];
    struct link_queue *bridged_output; /* for that header */

    struct fib_query queries[BATCH_MAX]; /* in order, one for each frame that has an IP header */
    struct frame frames[BATCH_MAX];
};

/* ---- Stage 1: copy the headers ---- */

/* A frame as it came. Stages 1 and 2 are inlined into both callers, so the test costs nothing. */
struct source {
    bool is_packet;
    struct packet *packet;
    struct dma_segment bytes; /* in a burst */
};

static ALWAYS_INLINE bool read_bytes(struct source source, size_t offset, uint8_t *to,
                                     size_t length)
{
    if (source.is_packet)
        return chain_peek(&source.packet->chain, offset, to, length);
    if (offset + length > source.bytes.length)
        return false;
    memcpy(to, source.bytes.data + offset, length);
    return true;
}

/* What came to a broadcast or multicast link address is never routed (RFC 1812 5.3.4). */
static ALWAYS_INLINE enum verdict copy_link_header(const struct batch *batch, struct source source,
                                                   struct frame *frame)
{
    frame->link_size = BRIDGE_HEADER_SIZE;
    if (source.is_packet && batch->is_bare_ip) {
        /* It gets the Ethernet type that its IP version implies. */
        memset(frame->ethernet, 0, sizeof frame->ethernet);
        if (!read_bytes(source, 0, frame->ip, 1))
            return VERDICT_RUNT;
        store16(frame->ethernet + ETHERNET_TYPE_OFFSET,
                ip_version(frame->ip) == 6 ? ETHERNET_IPV6 : ETHERNET_IPV4);
        frame->link_size = 0;
        return VERDICT_ROUTE;
    }
    if (!read_bytes(source, 0, frame->ethernet, BRIDGE_HEADER_SIZE))
        return VERDICT_RUNT;
    if (memcmp(frame->ethernet, batch->own_mac.bytes, MAC_SIZE) != 0)
        return batch->bridge ? VERDICT_BRIDGE : VERDICT_LOCAL;
    frame->link_size = ETHERNET_HEADER_SIZE;
    return VERDICT_ROUTE;
}

/* Returns whether the frame has an IP header for the router, whose lookup `query` then begins. */
static ALWAYS_INLINE bool copy_headers(struct batch *batch, struct source source,
                                       struct frame *frame, struct fib_query *query)
{
    frame->length =
        (uint32_t)(source.is_packet ? source.packet->chain.length : source.bytes.length);
    frame->ip_size = 0;
    frame->verdict = (uint8_t)copy_link_header(batch, source, frame);
    if (frame->verdict != VERDICT_ROUTE)
        return false;
    const struct router *router = batch->router;
    const uint16_t type = router ? frame_type(frame) : 0;
    const size_t at = frame->link_size;
    frame->is_ipv6 = type == ETHERNET_IPV6;
    if (type == ETHERNET_IPV4 && read_bytes(source, at, frame->ip, IPV4_HEADER_SIZE)) {
        frame->ip_size = IPV4_HEADER_SIZE;
        *query = fib_lookup_start(&router->fib, frame->ip + IPV4_DESTINATION_OFFSET, false);
        return true;
    }
    if (type == ETHERNET_IPV6 && read_bytes(source, at, frame->ip, IPV6_HEADER_SIZE)) {
        frame->ip_size = IPV6_HEADER_SIZE;
        *query = fib_lookup_start(&router->fib, frame->ip + IPV6_DESTINATION_OFFSET, true);
        return true;
    }
    frame->verdict = VERDICT_LOCAL;
    return false;
}

/* ---- Stage 2: check the IP headers ---- */

static ALWAYS_INLINE bool copy_ipv4_options(struct source source, struct frame *frame)
{
    const size_t size = ipv4_header_size(frame->ip);
    if (size <= IPV4_HEADER_SIZE)
        return size == IPV4_HEADER_SIZE;
    frame->ip_size = (uint8_t)size;
    return read_bytes(source, frame->link_size + IPV4_HEADER_SIZE, frame->ip + IPV4_HEADER_SIZE,
                      size - IPV4_HEADER_SIZE);
}

/* The offsets came from an earlier reading of headers that a peer may have changed since. */
static inline bool offloads_agree(const struct frame *frame, const struct packet *packet)
{
    return packet->checksum != CHECKSUM_PARTIAL ||
           (packet->is_ipv6 == frame->is_ipv6 &&
            packet->checksum_start >= frame_headers_size(frame) &&
            packet->checksum_start < frame->length);
}

static ALWAYS_INLINE enum verdict check_ip_header(const struct batch *batch, struct source source,
                                                  struct frame *frame)
{
    if (!frame->is_ipv6 && !copy_ipv4_options(source, frame))
        return VERDICT_LOCAL;
    const enum verdict verdict = ip_check(batch->interface, frame);
    if (!source.is_packet || (verdict != VERDICT_ROUTE && verdict != VERDICT_ROUTE_SLOW))
        return verdict;
    if (frame->length < source.packet->chain.length)
        chain_truncate(batch->port->link->pool, &source.packet->chain, frame->length);
    return offloads_agree(frame, source.packet) ? verdict : VERDICT_BAD_OFFLOAD;
}

static void start_batch(struct batch *batch, struct switch_port *port)
{
    struct net *net = port->forwarder->net;
    batch->port = port;
    batch->bridge = port->bridge;
    batch->router = port->forwarder->router;
    batch->interface = switch_port_network(port);
    batch->own_mac = batch->interface->link->device->mac;
    batch->is_bare_ip = batch->interface->link->device->bare_ip;
    batch->last_source = NO_FDB_KEY;
    batch->has_last_header = false;
    batch->bridged_output = NULL;
    if (batch->router && batch->router->fib.version != net->routes.version)
        fib_compile(&batch->router->fib, net);
}

static ALWAYS_INLINE struct source source_at(const struct dma_segment *burst,
                                             struct packet *const *packets, size_t i)
{
    return packets ? (struct source){.is_packet = true, .packet = packets[i]}
                   : (struct source){.bytes = burst[i]};
}

/* Runs stages 1 and 2 on a burst or on packets. The other one is NULL. */
static ALWAYS_INLINE void classify(struct batch *batch, const struct dma_segment *burst,
                                   struct packet *const *packets, size_t count)
{
    size_t query_count = 0;
    for (size_t i = 0; i < count; i++)
        query_count += copy_headers(batch, source_at(burst, packets, i), &batch->frames[i],
                                    &batch->queries[query_count]);
    if (query_count == 0)
        return;
    const struct fib *fib = &batch->router->fib;
    const struct fib_query *query = batch->queries;
    for (size_t i = 0; i < count; i++) {
        struct frame *frame = &batch->frames[i];
        if (!frame->ip_size)
            continue;
        fib_prefetch_node(fib, *query++);
        frame->verdict = (uint8_t)check_ip_header(batch, source_at(burst, packets, i), frame);
    }
    fib_lookup_finish(fib, batch->queries, query_count);
}

/* ---- Stage 3: find the output link ---- */

static inline bool is_source_learnt(struct batch *batch, const struct frame *frame)
{
    const uint64_t source = fdb_key(frame->ethernet + MAC_SIZE, frame_vlan(frame));
    if (source != batch->last_source && !fdb_refresh(&batch->bridge->fdb, source, batch->port))
        return false;
    batch->last_source = source;
    return true;
}

/* Sets `bridged_output` for the frame. Returns false if its source has yet to be learnt. */
static inline bool look_up_in_bridge(struct batch *batch, const struct frame *frame)
{
    if (batch->has_last_header &&
        memcmp(frame->ethernet, batch->last_header, BRIDGE_HEADER_SIZE) == 0)
        return true;
    if (!is_source_learnt(batch, frame))
        return false;
    batch->has_last_header = true;
    memcpy(batch->last_header, frame->ethernet, BRIDGE_HEADER_SIZE);
    const struct switch_port *to = NULL;
    if (frame->verdict == VERDICT_BRIDGE && !host_tracking_wants(frame))
        to = fdb_lookup(&batch->bridge->fdb, fdb_key(frame->ethernet, frame_vlan(frame)));
    batch->bridged_output = bridge_output_link(batch->port, to);
    return true;
}

/* Returns NULL for an exception. Otherwise the frame has its new link addresses. */
static inline struct link_queue *find_output(struct batch *batch, struct frame *frame,
                                             uint32_t fib_result)
{
    if (frame->verdict == VERDICT_RUNT || (batch->bridge && !look_up_in_bridge(batch, frame)))
        return NULL;
    if (frame->verdict == VERDICT_BRIDGE)
        return batch->bridged_output;
    if (frame->verdict != VERDICT_ROUTE || fib_result < FIB_FIRST_HOP)
        return NULL;
    const struct next_hop *hop =
        next_hop_find(batch->router, batch->router->fib.hops[fib_result], fib_result, frame);
    if (!hop->link || frame->length - frame->link_size > hop->mtu)
        return NULL;
    memcpy(frame->ethernet, hop->addresses, sizeof hop->addresses);
    return hop->link;
}

/* ---- Stage 4 for packets ---- */

/* Takes the packet. */
static void handle_exception(struct batch *batch, struct frame *frame, uint32_t fib_result,
                             struct packet *packet)
{
    struct switch_port *port = batch->port;
    const bool is_runt = frame->verdict == VERDICT_RUNT;
    batch->has_last_header = false;
    if (batch->bridge && (is_runt || !is_source_learnt(batch, frame))) {
        if (is_runt || !bridge_learn(port, frame)) {
            packet_drop(port->link->pool, packet, is_runt ? DROP_BAD_FRAME : DROP_MARTIAN);
            return;
        }
        batch->last_source = fdb_key(frame->ethernet + MAC_SIZE, frame_vlan(frame));
    }
    if (!is_runt && host_tracking_wants(frame))
        host_tracking_snoop(port, packet);
    bool is_taken = false;
    if (frame->verdict == VERDICT_BRIDGE)
        is_taken = bridge_input(port, frame, packet);
    else if (frame->verdict != VERDICT_LOCAL && !is_runt)
        is_taken = router_input(batch->router, batch->interface, frame, fib_result, packet);
    if (!is_taken)
        interface_input(batch->interface, packet);
}

void packet_forwarder_flush(struct packet_forwarder *forwarder)
{
    struct packet *const *packets = forwarder->pending;
    const size_t count = forwarder->pending_count;
    if (count == 0)
        return;
    forwarder->pending_count = forwarder->pending_bytes = 0;
    struct batch batch;
    start_batch(&batch, forwarder->pending_port);
    classify(&batch, NULL, packets, count);
    const struct fib_query *query = batch.queries;
    for (size_t i = 0; i < count; i++) {
        struct frame *frame = &batch.frames[i];
        const uint32_t fib_result = frame->ip_size ? query++->result : FIB_NO_ROUTE;
        struct link_queue *link = find_output(&batch, frame, fib_result);
        if (link)
            egress_send(link, frame, packets[i], frame_headers_size(frame));
        else
            handle_exception(&batch, frame, fib_result, packets[i]);
    }
}

/* ---- Stage 4 for a burst ---- */

/* Fills the buffers that a link has reserved. */
static inline void fill_buffers(struct pool *pool, const struct frame *frames,
                                const struct dma_segment *from, const struct dma_segment *to,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        /* The drivers have prefetched the first line of each. */
        for (size_t at = CACHE_LINE; i + 1 < count && at < to[i + 1].length; at += CACHE_LINE) {
            PREFETCH(from[i + 1].data + at);
            PREFETCH_TO_WRITE(to[i + 1].data + at);
        }
        const size_t size = frame_headers_size(&frames[i]);
        frame_write_headers(&frames[i], ETHERNET_HEADER_SIZE, to[i].data);
        copy_payload(pool, COPY_FORWARD, to[i].data + size, from[i].data + size,
                     to[i].length - size);
    }
}

size_t switch_port_input_burst(struct switch_port *port, const struct dma_segment *frames,
                               size_t count)
{
    struct batch batch;
    struct link_queue *links[BATCH_MAX];
    struct dma_segment buffers[BATCH_MAX];
    packet_forwarder_flush(port->forwarder);
    start_batch(&batch, port);
    classify(&batch, frames, NULL, count);
    const struct fib_query *query = batch.queries;
    size_t ready = 0;
    for (; ready < count; ready++) {
        struct frame *frame = &batch.frames[ready];
        links[ready] = find_output(&batch, frame, frame->ip_size ? query++->result : FIB_NO_ROUTE);
        if (!links[ready])
            break;
        buffers[ready].length = frame->length;
    }
    struct pool *pool = port->link->pool;
    uint64_t *events = pool->runtime->counters.events;
    size_t sent = 0;
    for (size_t end = 0; sent == end && sent < ready;) {
        while (end < ready && links[end] == links[sent])
            end++;
        const size_t reserved = link_reserve_burst(links[sent], buffers + sent, end - sent);
        fill_buffers(pool, batch.frames + sent, frames + sent, buffers + sent, reserved);
        sent += reserved;
    }
    size_t routed = 0;
    for (size_t i = 0; i < sent; i++)
        routed += batch.frames[i].ip_size != 0;
    events[EVENT_PACKETS_ROUTED] += routed;
    events[EVENT_FRAMES_EXPRESS] += sent;
    return sent;
}
