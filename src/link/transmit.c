/* The transmit path from link_send() to the driver: checks, software offloads and the backlog. */
#include "link/internal.h"

#include "buf/copy_out.h"
#include "link/flow_dissector.h"
#include "link/multipoint.h"
#include "link/offload.h"
#include "wire/tcp.h"

/* The length of the longest segment of a large frame, or 0 if it cannot be segmented. */
static size_t longest_segment(const struct link_queue *link, struct packet *packet)
{
    uint8_t tcp[TCP_HEADER_SIZE];
    if (packet->checksum_offset == UDP_CHECKSUM_OFFSET && link->device->caps.udp_gso)
        return (size_t)packet->checksum_start + UDP_HEADER_SIZE + packet->segment_size;
    if (packet->checksum_offset != TCP_CHECKSUM_OFFSET ||
        !chain_peek(&packet->chain, packet->checksum_start, tcp, sizeof tcp) ||
        tcp_claimed_size(tcp) < TCP_HEADER_SIZE)
        return 0;
    const size_t size = packet->checksum_start + tcp_claimed_size(tcp) + packet->segment_size;
    if (size < packet->chain.length)
        return size;
    packet->segment_size = 0;
    return packet->chain.length;
}

/* The longest frame that this packet puts on a wire, or 0 if its offload fields are invalid. */
static size_t wire_size_of(struct link_queue *link, struct packet *packet)
{
    const bool partial = packet->checksum == CHECKSUM_PARTIAL;
    if (!partial && !packet->segment_size)
        return packet->chain.length;
    /* A frame that is forwarded from a ring link comes without offsets. */
    if ((!partial || !packet->checksum_start) &&
        !offload_locate(link->pool, packet, link->device->bare_ip))
        return 0;
    if (packet->segment_size)
        return longest_segment(link, packet);
    const size_t field = (size_t)packet->checksum_start + packet->checksum_offset;
    return field + sizeof(uint16_t) <= packet->chain.length ? packet->chain.length : 0;
}

/* VLAN tags do not count against the MTU. */
static bool is_within_mtu(const struct link_device *device, const struct packet *packet,
                          size_t wire_size)
{
    if (device->bare_ip)
        return wire_size <= device->caps.mtu;
    return wire_size <= device->caps.mtu + ETHERNET_HEADER_SIZE ||
           wire_size <= device->caps.mtu + frame_link_header_size(&packet->chain);
}

/* Checks the length and the offload fields. A frame that fails is dropped and counted. */
static bool admit(struct link_queue *link, struct packet *packet)
{
    const size_t wire_size = wire_size_of(link, packet);
    if (packet->chain.length == 0)
        packet_drop(link->pool, packet, DROP_BAD_FRAME);
    else if (!wire_size)
        packet_drop(link->pool, packet, DROP_BAD_OFFLOAD);
    else if (!is_within_mtu(link->device, packet, wire_size) ||
             wire_size > link->device->caps.dma.total)
        packet_drop(link->pool, packet, DROP_TOO_BIG);
    else
        return true;
    return false;
}

static bool has_offload(const struct link_queue *link, const struct packet *packet,
                        unsigned for_ipv4, unsigned for_ipv6)
{
    return link->device->caps.offloads & (packet->is_ipv6 ? for_ipv6 : for_ipv4);
}

static void push(struct link_queue *link, struct packet *packet)
{
    struct pool *pool = link->pool;
    if (link->backlog.count >= LINK_QUEUE_FRAMES || link->backlog.bytes >= LINK_QUEUE_BYTES) {
        packet_drop(pool, packet, DROP_LINK_FULL);
        return;
    }
    if (packet->checksum == CHECKSUM_PARTIAL &&
        !has_offload(link, packet, LINK_CHECKSUM_IPV4, LINK_CHECKSUM_IPV6) &&
        !offload_finish_checksum(pool, packet))
        return;
    pool->runtime->counters.events[EVENT_FRAMES_SENT]++;
    pool->runtime->counters.events[EVENT_LARGE_FRAMES_SENT] += packet->segment_size != 0;
    pool->runtime->counters.events[EVENT_FRAME_BYTES_SENT] += packet->chain.length;
    link->sent.frames++;
    link->sent.bytes += packet->chain.length;
    packet_queue_push(&link->backlog, packet);
}

static void push_large(struct link_queue *link, struct packet *frame)
{
    const bool has_tso = has_offload(link, frame, LINK_TSO_IPV4, LINK_TSO_IPV6) &&
                         has_offload(link, frame, LINK_CHECKSUM_IPV4, LINK_CHECKSUM_IPV6);
    const size_t limit = has_tso ? link->device->caps.dma.total : 0;
    if (frame->chain.length <= limit || frame->checksum_offset == UDP_CHECKSUM_OFFSET) {
        push(link, frame);
        return;
    }
    struct packet_queue pieces = gso_split(link->pool, frame, link->device->bare_ip, limit);
    while (pieces.head)
        push(link, packet_queue_pop(&pieces));
}

static enum store_kind shortest_lived_store(const struct chain *chain)
{
    uint8_t kind = STORE_INLINE;
    for (const struct buf *buf = chain->head; buf; buf = buf->next)
        kind = MAX(kind, buf->store->kind);
    return (enum store_kind)kind;
}

static void enqueue(struct link_queue *link, struct packet *packet)
{
    const enum store_kind kind = shortest_lived_store(&packet->chain);
    if (kind == STORE_PEER)
        link->backlog_borrows = true;
    if (kind == STORE_TRANSIENT && !chain_copy_out(link->pool, &packet->chain))
        packet_drop(link->pool, packet, DROP_NO_MEMORY);
    else if (packet->segment_size)
        push_large(link, packet);
    else
        push(link, packet);
}

void backlog_add(struct link_queue *link, struct packet *packet)
{
    if (admit(link, packet))
        enqueue(link, packet);
}

void link_send(struct link_queue *link, struct packet *packet)
{
    if (!link->device->up) {
        packet_drop(link->pool, packet, DROP_LINK_DOWN);
        return;
    }
    if (link->multipoint) {
        multipoint_send(link->multipoint, packet);
        return;
    }
    if (!admit(link, packet))
        return;
    link_wake(link);
    if (link->impairment)
        impairment_add(link->impairment, packet);
    else
        enqueue(link, packet);
}

static struct packet_queue take_all(struct link_queue *link)
{
    const struct packet_queue all = link->backlog;
    link->backlog = (struct packet_queue){0};
    return all;
}

/* Otherwise one stalled link would hold the ring of another, whose frames it forwards. */
static void copy_out_backlog(struct link_queue *link)
{
    struct packet_queue waiting = take_all(link);
    link->backlog_borrows = false;
    while (waiting.head) {
        struct packet *packet = packet_queue_pop(&waiting);
        if (shortest_lived_store(&packet->chain) < STORE_PEER ||
            chain_copy_out(link->pool, &packet->chain))
            packet_queue_push(&link->backlog, packet);
        else
            packet_drop(link->pool, packet, DROP_NO_MEMORY);
    }
}

/* Sends one frame at a time, because only that shows which frames the driver took. */
static void transmit_captured(struct link_queue *link)
{
    struct packet_queue waiting = take_all(link);
    while (waiting.head && !link->backlog.head) {
        link->capture->copy(link->capture, waiting.head);
        packet_queue_push(&link->backlog, packet_queue_pop(&waiting));
        link->device->driver->transmit(link, &link->backlog);
        link->capture->record(link->capture, !link->backlog.head);
    }
    while (waiting.head)
        packet_queue_push(&link->backlog, packet_queue_pop(&waiting));
}

void backlog_transmit(struct link_queue *link)
{
    if (link->capture)
        transmit_captured(link);
    else
        link->device->driver->transmit(link, &link->backlog);
    link_await_peer(link);
    if (link->backlog_borrows)
        copy_out_backlog(link);
}

void backlog_recheck(struct link_queue *link)
{
    struct packet_queue waiting = take_all(link);
    while (waiting.head)
        backlog_add(link, packet_queue_pop(&waiting));
}
