#include "forward/datapath.h"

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

    /* One of these two holds the frames, and the other is NULL. */
    const struct dma_segment *burst;
    struct packet *const *packets;

    /* Frames that follow each other mostly have the same link addresses. */
    uint64_t last_source;
    uint64_t last_destination;
    struct link_queue *last_output;

    size_t query_count;
    struct fib_query queries[BATCH_MAX]; /* in order, one for each frame that has an IP header */
    struct frame frames[BATCH_MAX];
};

/* ---- Stage 1: copy the headers ---- */

static inline bool read_bytes(const struct batch *batch, size_t i, size_t offset, uint8_t *to,
                              size_t length)
{
    if (batch->packets)
        return chain_peek(&batch->packets[i]->chain, offset, to, length);
    if (offset + length > batch->burst[i].length)
        return false;
    memcpy(to, batch->burst[i].data + offset, length);
    return true;
}

/* A link without Ethernet gets the type that its IP version implies. */
static enum verdict read_ip_version(const struct batch *batch, size_t i, struct frame *frame)
{
    memset(frame->ethernet, 0, sizeof frame->ethernet);
    if (!read_bytes(batch, i, 0, frame->ip, 1))
        return VERDICT_RUNT;
    store16(frame->ethernet + ETHERNET_TYPE_OFFSET,
            ip_version(frame->ip) == 6 ? ETHERNET_IPV6 : ETHERNET_IPV4);
    return VERDICT_ROUTE;
}

/* What came to a broadcast or multicast link address is never routed (RFC 1812 5.3.4). */
static inline enum verdict read_ethernet(const struct batch *batch, size_t i, struct frame *frame,
                                         struct mac_address own)
{
    if (!read_bytes(batch, i, 0, frame->ethernet, BRIDGE_HEADER_SIZE))
        return VERDICT_RUNT;
    if (memcmp(frame->ethernet, own.bytes, MAC_SIZE) == 0)
        return VERDICT_ROUTE;
    return batch->bridge ? VERDICT_BRIDGE : VERDICT_LOCAL;
}

static inline bool read_ip(const struct batch *batch, size_t i, struct frame *frame, size_t offset)
{
    const uint16_t type = frame_type(frame);
    frame->is_ipv6 = type == ETHERNET_IPV6;
    if (type == ETHERNET_IPV4 && read_bytes(batch, i, offset, frame->ip, IPV4_HEADER_SIZE))
        frame->ip_size = IPV4_HEADER_SIZE;
    else if (type == ETHERNET_IPV6 && read_bytes(batch, i, offset, frame->ip, IPV6_HEADER_SIZE))
        frame->ip_size = IPV6_HEADER_SIZE;
    else
        return false;
    frame->link_size = (uint8_t)offset;
    return true;
}

static void copy_headers(struct batch *batch, size_t count)
{
    const struct router *router = batch->router;
    const struct link_device *device = batch->interface->link->device;
    const struct mac_address own = device->mac;
    const size_t link_size = device->bare_ip ? 0 : ETHERNET_HEADER_SIZE;
    size_t query_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct frame *frame = &batch->frames[i];
        frame->length =
            (uint32_t)(batch->packets ? batch->packets[i]->chain.length : batch->burst[i].length);
        frame->link_size = BRIDGE_HEADER_SIZE;
        frame->ip_size = 0;
        enum verdict verdict =
            link_size ? read_ethernet(batch, i, frame, own) : read_ip_version(batch, i, frame);
        if (verdict == VERDICT_ROUTE && router && read_ip(batch, i, frame, link_size)) {
            const size_t at = frame->is_ipv6 ? IPV6_DESTINATION_OFFSET : IPV4_DESTINATION_OFFSET;
            batch->queries[query_count++] =
                fib_lookup_start(&router->fib, frame->ip + at, frame->is_ipv6);
        } else if (verdict == VERDICT_ROUTE) {
            verdict = VERDICT_LOCAL;
        }
        frame->verdict = (uint8_t)verdict;
    }
    batch->query_count = query_count;
}

/* ---- Stage 2: check the IP headers ---- */

static bool read_ipv4_options(const struct batch *batch, size_t i, struct frame *frame)
{
    const size_t size = ipv4_header_size(frame->ip);
    if (size < IPV4_HEADER_SIZE)
        return false;
    frame->ip_size = (uint8_t)size;
    return read_bytes(batch, i, frame->link_size + IPV4_HEADER_SIZE, frame->ip + IPV4_HEADER_SIZE,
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

static inline enum verdict check_ip_header(const struct batch *batch, size_t i, struct frame *frame)
{
    if (!frame->is_ipv6 && ipv4_header_size(frame->ip) != IPV4_HEADER_SIZE &&
        !read_ipv4_options(batch, i, frame))
        return VERDICT_LOCAL;
    const enum verdict verdict = ip_check(batch->interface, frame);
    if (!batch->packets || verdict > VERDICT_ROUTE_SLOW)
        return verdict;
    struct packet *packet = batch->packets[i];
    if (frame->length < packet->chain.length)
        chain_truncate(batch->port->link->pool, &packet->chain, frame->length);
    return offloads_agree(frame, packet) ? verdict : VERDICT_BAD_OFFLOAD;
}

static void check_ip_headers(struct batch *batch, size_t count)
{
    const struct fib *fib = &batch->router->fib;
    const struct fib_query *query = batch->queries;
    for (size_t i = 0; i < count; i++) {
        struct frame *frame = &batch->frames[i];
        if (!frame->ip_size)
            continue;
        fib_prefetch_node(fib, *query++);
        frame->verdict = (uint8_t)check_ip_header(batch, i, frame);
    }
    fib_lookup_finish(fib, batch->queries, batch->query_count);
}

/* Runs stages 1 and 2. */
static void classify(struct batch *batch, struct switch_port *port, const struct dma_segment *burst,
                     struct packet *const *packets, size_t count)
{
    struct net *net = port->forwarder->net;
    batch->port = port;
    batch->bridge = port->bridge;
    batch->router = port->forwarder->router;
    batch->interface = switch_port_network(port);
    batch->burst = burst;
    batch->packets = packets;
    batch->last_source = batch->last_destination = NO_FDB_KEY;
    batch->last_output = NULL;
    if (batch->router && batch->router->fib.version != net->routes.version)
        fib_compile(&batch->router->fib, net);
    copy_headers(batch, count);
    if (batch->query_count > 0)
        check_ip_headers(batch, count);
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

static inline struct link_queue *find_bridged_output(struct batch *batch, const struct frame *frame)
{
    const uint64_t destination = fdb_key(frame->ethernet, frame_vlan(frame));
    if (destination != batch->last_destination) {
        batch->last_destination = destination;
        batch->last_output =
            bridge_output_link(batch->port, fdb_lookup(&batch->bridge->fdb, destination));
    }
    return host_tracking_wants(frame) ? NULL : batch->last_output;
}

/* Returns NULL for an exception. Otherwise the frame has its new link addresses. */
static inline struct link_queue *find_output(struct batch *batch, struct frame *frame,
                                             uint32_t fib_result)
{
    if (frame->verdict == VERDICT_RUNT || (batch->bridge && !is_source_learnt(batch, frame)))
        return NULL;
    if (frame->verdict == VERDICT_BRIDGE)
        return find_bridged_output(batch, frame);
    if (frame->verdict != VERDICT_ROUTE || fib_result < FIB_FIRST_HOP)
        return NULL;
    const struct next_hop *hop = next_hop_find(
        &batch->router->next_hops, batch->router->fib.hops[fib_result], fib_result, frame);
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
    batch->last_destination = NO_FDB_KEY;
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
    else if (frame->verdict < VERDICT_BRIDGE)
        is_taken = router_input(batch->router, batch->interface, frame, fib_result, packet);
    if (!is_taken)
        interface_input(batch->interface, packet);
}

void datapath_forward_packets(struct switch_port *port, struct packet *const *packets, size_t count)
{
    struct batch batch;
    classify(&batch, port, NULL, packets, count);
    const struct fib_query *query = batch.queries;
    for (size_t i = 0; i < count; i++) {
        struct frame *frame = &batch.frames[i];
        const uint32_t fib_result = frame->ip_size ? query++->answer : FIB_NO_ROUTE;
        struct link_queue *link = find_output(&batch, frame, fib_result);
        if (link)
            egress_send(link, frame, packets[i], frame_headers_size(frame));
        else
            handle_exception(&batch, frame, fib_result, packets[i]);
    }
}

/* ---- Stage 4 for a burst ---- */

/* Fills the buffers that a link has handed out, and returns how many of the frames were routed. */
static inline size_t fill_buffers(struct pool *pool, const struct frame *frames,
                                  const struct dma_segment *from, const struct dma_segment *to,
                                  size_t count)
{
    size_t routed = 0;
    for (size_t i = 0; i < count; i++) {
        /* The drivers have prefetched the first line of each. */
        for (size_t at = CACHE_LINE; i + 1 < count && at < to[i + 1].length; at += CACHE_LINE) {
            PREFETCH(from[i + 1].data + at);
            PREFETCH_TO_WRITE(to[i + 1].data + at);
        }
        const size_t size = frame_headers_size(&frames[i]);
        routed += frames[i].ip_size != 0;
        frame_write_headers(&frames[i], ETHERNET_HEADER_SIZE, to[i].data);
        copy_payload(pool, COPY_FORWARD, to[i].data + size, from[i].data + size,
                     to[i].length - size);
    }
    return routed;
}

size_t datapath_forward_burst(struct switch_port *port, const struct dma_segment *frames,
                              size_t count)
{
    struct batch batch;
    struct link_queue *links[BATCH_MAX];
    struct dma_segment buffers[BATCH_MAX];
    classify(&batch, port, frames, NULL, count);
    const struct fib_query *query = batch.queries;
    size_t ready = 0;
    for (; ready < count; ready++) {
        struct frame *frame = &batch.frames[ready];
        links[ready] = find_output(&batch, frame, frame->ip_size ? query++->answer : FIB_NO_ROUTE);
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
        const size_t claimed = link_reserve_burst(links[sent], buffers + sent, end - sent);
        events[EVENT_PACKETS_ROUTED] +=
            fill_buffers(pool, batch.frames + sent, frames + sent, buffers + sent, claimed);
        sent += claimed;
    }
    events[EVENT_FRAMES_EXPRESS] += sent;
    return sent;
}
