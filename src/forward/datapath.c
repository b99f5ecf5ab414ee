/*
 * The forwarding path. A batch of packets from one port goes through it in stages, so that the
 * cache misses of each stage overlap:
 *
 *   1. copy and check each frame's headers, and start its route lookup;
 *   2. finish the lookups;
 *   3. find each frame's output link, in the bridge's table or among the cached next hops, write
 *      the new headers and send.
 *
 * A frame that has no output link is an exception. fast_path.c does the same for bare frames.
 */
#include "forward/batch.h"
#include "forward/egress.h"
#include "forward/ip_check.h"

/* ---- Checking the headers ---- */

static inline enum verdict copy_link_header(const struct batch *batch, const struct chain *chain,
                                            struct frame *frame)
{
    if (batch->interface->link->device->bare_ip) {
        /* It gets the Ethernet type that its IP version implies. */
        memset(frame->ethernet, 0, sizeof frame->ethernet);
        if (!chain_peek(chain, 0, frame->ip, 1))
            return VERDICT_RUNT;
        store16(frame->ethernet + ETHERNET_TYPE_OFFSET,
                ip_version(frame->ip) == 6 ? ETHERNET_IPV6 : ETHERNET_IPV4);
        frame->link_size = 0;
        return VERDICT_ROUTE;
    }
    if (!chain_peek(chain, 0, frame->ethernet, BRIDGE_HEADER_SIZE))
        return VERDICT_RUNT;
    const enum verdict verdict = batch_check_destination(batch, frame);
    frame->link_size = verdict == VERDICT_ROUTE ? ETHERNET_HEADER_SIZE : BRIDGE_HEADER_SIZE;
    return verdict;
}

/* Returns false unless the frame has a whole IP header. */
static inline bool copy_ip_header(const struct chain *chain, struct frame *frame)
{
    const size_t at = frame->link_size;
    size_t size = IPV6_HEADER_SIZE;
    frame->is_ipv6 = frame_type(frame) == ETHERNET_IPV6;
    if (frame->is_ipv6) {
        if (!chain_peek(chain, at, frame->ip, IPV6_HEADER_SIZE))
            return false;
    } else {
        if (frame_type(frame) != ETHERNET_IPV4 ||
            !chain_peek(chain, at, frame->ip, IPV4_HEADER_SIZE))
            return false;
        size = ipv4_header_size(frame->ip);
        if (size != IPV4_HEADER_SIZE &&
            (size < IPV4_HEADER_SIZE ||
             !chain_peek(chain, at + IPV4_HEADER_SIZE, frame->ip + IPV4_HEADER_SIZE,
                         size - IPV4_HEADER_SIZE)))
            return false;
    }
    frame->ip_size = (uint8_t)size;
    return true;
}

/* The offsets came from an earlier reading of headers that a peer may have changed since. */
static inline bool offloads_agree(const struct frame *frame, const struct packet *packet)
{
    return packet->checksum != CHECKSUM_PARTIAL ||
           (packet->is_ipv6 == frame->is_ipv6 &&
            packet->checksum_start >= frame_headers_size(frame) &&
            packet->checksum_start < frame->length);
}

static inline enum verdict check_packet(const struct batch *batch, struct ip_checker *checker,
                                        struct packet *packet, struct frame *frame)
{
    frame->length = (uint32_t)packet->chain.length;
    frame->ip_size = 0;
    enum verdict verdict = copy_link_header(batch, &packet->chain, frame);
    if (verdict != VERDICT_ROUTE)
        return verdict;
    if (!batch->router || !copy_ip_header(&packet->chain, frame))
        return VERDICT_LOCAL;
    verdict = ip_check(checker, frame);
    if (verdict != VERDICT_ROUTE && verdict != VERDICT_ROUTE_SLOW)
        return verdict;
    if (frame->length < packet->chain.length)
        chain_truncate(batch->port->link->pool, &packet->chain, frame->length);
    return offloads_agree(frame, packet) ? verdict : VERDICT_BAD_OFFLOAD;
}

static void check_packets(struct batch *batch, struct packet *const *packets, size_t count)
{
    struct ip_checker checker = ip_checker_for(batch->interface);
    size_t query_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct frame *frame = &batch->frames[i];
        frame->verdict = (uint8_t)check_packet(batch, &checker, packets[i], frame);
        if (frame->ip_size)
            batch->queries[query_count++] = fib_lookup_start(
                &batch->router->fib,
                frame->ip + (frame->is_ipv6 ? IPV6_DESTINATION_OFFSET : IPV4_DESTINATION_OFFSET),
                frame->is_ipv6);
    }
    if (query_count > 0)
        fib_lookup_finish(&batch->router->fib, batch->queries, query_count);
}

/* ---- Sending ---- */

/* Returns NULL for an exception. */
static inline struct link_queue *find_output(struct batch *batch, struct frame *frame,
                                             uint32_t fib_result, const struct packet *packet)
{
    if (frame->verdict == VERDICT_RUNT || !batch_knows_source(batch, frame))
        return NULL;
    if (frame->verdict == VERDICT_BRIDGE)
        return batch_bridge(batch, frame);
    if (frame->verdict != VERDICT_ROUTE)
        return NULL;
    return batch_route(batch, frame, fib_result, frame_longest_packet(frame, packet));
}

/* Takes the packet. */
static void handle_exception(struct batch *batch, struct frame *frame, uint32_t fib_result,
                             struct packet *packet)
{
    struct switch_port *port = batch->port;
    const bool is_runt = frame->verdict == VERDICT_RUNT;
    if (batch->bridge && (is_runt || !batch_knows_source(batch, frame))) {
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
    if (batch->router)
        next_hop_cache_refresh(batch->next_hops, batch->router->net);
}

void datapath_flush(struct datapath *datapath)
{
    struct packet *const *packets = datapath->pending;
    const size_t count = datapath->pending_count;
    if (count == 0)
        return;
    datapath->pending_count = datapath->pending_bytes = 0;
    struct batch batch;
    batch_start(&batch, datapath->pending_port);
    check_packets(&batch, packets, count);
    const struct fib_query *query = batch.queries;
    struct link_queue *link = NULL;
    for (size_t i = 0; i < count; i++) {
        struct frame *frame = &batch.frames[i];
        const uint32_t fib_result = frame->ip_size ? query++->result : FIB_NO_ROUTE;
        link =
            datapath->exceptions.head ? NULL : find_output(&batch, frame, fib_result, packets[i]);
        if (link)
            egress_send(link, frame, packets[i], frame_headers_size(frame));
        else if (datapath->is_worker)
            packet_queue_push(&datapath->exceptions, packets[i]);
        else
            handle_exception(&batch, frame, fib_result, packets[i]);
    }
    if (link)
        batch_record_sample(&batch, link);
}
