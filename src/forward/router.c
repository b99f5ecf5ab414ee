#include "forward/router.h"

#include "forward/egress.h"
#include "link/offload.h"
#include "net/icmp.h"
#include "net/output.h"

int router_compile(struct router *router)
{
    next_hop_cache_start_epoch(&router->next_hops, router->net);
    return fib_compile(&router->fib, router->net);
}

/* ---- Exceptions ---- */

/* The packet keeps its old headers until it is sent. */
struct routed_packet {
    struct interface *input;
    struct frame frame;
    struct packet *packet;
    const struct next_hop *hop;
};

static bool drop(const struct routed_packet *routed, enum drop_reason reason)
{
    packet_drop(routed->input->net->pool, routed->packet, reason);
    return false;
}

/* Drops the packet, and tells its sender where the rules allow that. */
static bool reject(const struct routed_packet *routed, enum icmp_error_kind error, size_t detail,
                   enum drop_reason reason)
{
    icmp_send_forwarding_error(routed->input, routed->frame.ip, &routed->packet->chain,
                               routed->frame.link_size, error, detail);
    return drop(routed, reason);
}

/* ---- Checks. One that returns false has dropped the packet. ---- */

static bool check_next_hop(const struct routed_packet *routed)
{
    const struct next_hop *hop = routed->hop;
    if (hop && (hop->link || hop->neighbour))
        return true;
    if (!hop || hop->error == DROP_NO_ROUTE)
        return reject(routed, ICMP_ERROR_NO_ROUTE, 0, DROP_NO_ROUTE);
    return hop->error == DROP_LINK_DOWN ? reject(routed, ICMP_ERROR_NO_HOST, 0, DROP_LINK_DOWN)
                                        : drop(routed, hop->error);
}

static bool check_ipv4(const struct routed_packet *routed)
{
    const uint8_t *ip = routed->frame.ip;
    const struct ip_options options = ipv4_check_options(ip);
    if (options.verdict == IP_OPTIONS_SOURCE_ROUTE)
        return reject(routed, ICMP_ERROR_SOURCE_ROUTE, 0, DROP_SOURCE_ROUTE);
    if (options.verdict != IP_OPTIONS_ACCEPT)
        return reject(routed, ICMP_ERROR_FIELD, options.fault, DROP_BAD_IP);
    return ip[IPV4_TTL_OFFSET] > 1 || reject(routed, ICMP_ERROR_HOP_LIMIT, 0, DROP_HOP_LIMIT);
}

/* A header too long to examine is passed on as it is (RFC 9673 5.2). */
static bool check_hop_by_hop(const struct routed_packet *routed)
{
    const struct chain *chain = &routed->packet->chain;
    const size_t start = frame_headers_size(&routed->frame);
    uint8_t bytes[INBOUND_HEADERS_MAX];
    const size_t length = MIN(chain->length - start, sizeof bytes);
    if (length < IPV6_EXTENSION_MIN || !chain_peek(chain, start, bytes, length))
        return drop(routed, DROP_BAD_EXTENSION);
    const size_t size = ipv6_extension_size(IPV6_HOP_BY_HOP, bytes);
    if (start + size > chain->length)
        return drop(routed, DROP_BAD_EXTENSION);
    if (size > sizeof bytes)
        return true;
    const struct ip_options options = ipv6_scan_options(bytes);
    if (options.verdict == IP_OPTIONS_ACCEPT)
        return true;
    if (options.verdict == IP_OPTIONS_DISCARD)
        return drop(routed, DROP_BAD_EXTENSION);
    return reject(routed,
                  options.verdict == IP_OPTIONS_MALFORMED ? ICMP_ERROR_FIELD : ICMP_ERROR_OPTION,
                  IPV6_HEADER_SIZE + options.fault, DROP_BAD_EXTENSION);
}

static bool check_ipv6(const struct routed_packet *routed)
{
    const uint8_t *ip = routed->frame.ip;
    const struct ip_address source = ip_load(ip + IPV6_SOURCE_OFFSET);
    if (ip_is_link_local(&source))
        return reject(routed, ICMP_ERROR_SCOPE, 0, DROP_MARTIAN);
    if (ip[IPV6_NEXT_HEADER_OFFSET] == IPV6_HOP_BY_HOP && !check_hop_by_hop(routed))
        return false;
    return ip[IPV6_HOP_LIMIT_OFFSET] > 1 || reject(routed, ICMP_ERROR_HOP_LIMIT, 0, DROP_HOP_LIMIT);
}

/* ---- Sending ---- */

static uint32_t ipv4_address_toward(const struct interface *interface,
                                    const struct ip_address *other)
{
    const struct local_address *local = interface_select_source(interface, other, other);
    return local ? ipv4_number(&local->address) : 0;
}

/* Adds this hop to Record Route and Timestamp options. */
static void update_options(struct routed_packet *routed)
{
    const struct next_hop *hop = routed->hop;
    uint8_t *ip = routed->frame.ip;
    const struct ip_address source = ip_from_v4(ip + IPV4_SOURCE_OFFSET);
    const struct ipv4_hop passage = {
        .entry = ipv4_address_toward(routed->input, &source),
        .exit = ipv4_address_toward(hop->interface, &hop->address),
        .time = ipv4_timestamp(routed->input->net->runtime->now),
    };
    ipv4_record_hop(ip, &passage);
    ipv4_set_checksum(ip);
}

/* The frame's headers take the place of the packet's first `replaced` bytes. */
static void send_to_next_hop(const struct routed_packet *routed, size_t replaced)
{
    if (routed->hop->link)
        egress_send(routed->hop->link, &routed->frame, routed->packet, replaced);
    else
        egress_send_to_neighbour(routed->hop->neighbour, &routed->frame, routed->packet, replaced);
}

/* The packet may be a fragment itself. */
static void send_fragments(const struct routed_packet *whole)
{
    const struct frame *frame = &whole->frame;
    const size_t start = frame_headers_size(frame);
    const size_t offset = load16(frame->ip + IPV4_FRAGMENT_OFFSET_AT) & IPV4_OFFSET_MASK;
    if (offset * IP_FRAGMENT_UNIT + whole->packet->chain.length - start > IP_LENGTH_MAX) {
        drop(whole, DROP_BAD_FRAGMENT);
        return;
    }
    struct fragment_headers headers;
    memcpy(headers.first, frame->ip, frame->ip_size);
    memcpy(headers.later, frame->ip, frame->ip_size);
    ipv4_blank_uncopied_options(headers.later);
    struct packet_queue pieces =
        make_fragments(whole->input->net, whole->packet, start, &headers, whole->hop->mtu);
    for (struct routed_packet piece = *whole; (piece.packet = packet_queue_pop(&pieces));) {
        chain_peek(&piece.packet->chain, 0, piece.frame.ip, frame->ip_size);
        send_to_next_hop(&piece, frame->ip_size);
    }
}

/* Segments an IPv4 GSO frame whose segments exceed the MTU, and fragments those. */
static void send_fragmented_segments(const struct routed_packet *whole)
{
    struct net *net = whole->input->net;
    struct packet *packet = whole->packet;
    const size_t ip_size = whole->frame.ip_size;
    struct gso gso;
    chain_trim_front(net->pool, &packet->chain, frame_headers_size(&whole->frame));
    uint8_t *ip = chain_prepend(net->pool, &packet->chain, ip_size);
    if (ip)
        memcpy(ip, whole->frame.ip, ip_size);
    packet->checksum_start = (uint16_t)(packet->checksum_start - whole->frame.link_size);
    if (!ip || !gso_init(&gso, packet, true)) {
        drop(whole, ip ? DROP_BAD_OFFLOAD : DROP_NO_MEMORY);
        return;
    }
    for (size_t i = 0; i < gso.segments; i++) {
        struct routed_packet segment = *whole;
        segment.frame.link_size = 0;
        segment.packet = gso_segment(net->pool, &gso, i, 1);
        if (!segment.packet) {
            drop(whole, DROP_NO_MEMORY);
            return;
        }
        chain_peek(&segment.packet->chain, 0, segment.frame.ip, ip_size);
        net_count(net, EVENT_SOFTWARE_SEGMENTS);
        if (segment.packet->chain.length > whole->hop->mtu)
            send_fragments(&segment);
        else
            send_to_next_hop(&segment, ip_size);
    }
    packet_free(net->pool, packet);
}

static void forward(struct routed_packet *routed)
{
    struct frame *frame = &routed->frame;
    if (!check_next_hop(routed) || (frame->verdict == VERDICT_ROUTE_SLOW &&
                                    !(frame->is_ipv6 ? check_ipv6(routed) : check_ipv4(routed))))
        return;
    const bool fits = frame_longest_packet(frame, routed->packet) <= routed->hop->mtu;
    if (!fits &&
        (frame->is_ipv6 || load16(frame->ip + IPV4_FRAGMENT_OFFSET_AT) & IPV4_DONT_FRAGMENT)) {
        reject(routed, ICMP_ERROR_TOO_BIG, routed->hop->mtu, DROP_TOO_BIG);
        return;
    }
    if (!frame->is_ipv6 && frame->ip_size > IPV4_HEADER_SIZE)
        update_options(routed);
    memcpy(frame->ethernet, routed->hop->addresses, sizeof routed->hop->addresses);
    if (fits)
        send_to_next_hop(routed, frame_headers_size(frame));
    else if (routed->packet->segment_size)
        send_fragmented_segments(routed);
    else
        send_fragments(routed);
}

bool router_input(struct router *router, struct interface *input, const struct frame *frame,
                  uint32_t fib_result, struct packet *packet)
{
    struct routed_packet routed = {.input = input, .frame = *frame, .packet = packet};
    const struct route *route = fib_result >= FIB_FIRST_HOP ? router->fib.hops[fib_result] : NULL;
    if (fib_result == FIB_SLOW_PATH) {
        /* The network layer takes its own packets, and drops a directed broadcast (RFC 2644). */
        const struct ip_address destination = frame_ip_destination(frame);
        route = route_lookup(input->net, &destination, NULL);
        if (net_has_address(input->net, &destination) ||
            interface_find_address(input, &destination) ||
            (route && interface_is_broadcast(route->interface, &destination)))
            return false;
    }
    if (frame->verdict == VERDICT_MARTIAN || frame->verdict == VERDICT_BAD_OFFLOAD) {
        drop(&routed, frame->verdict == VERDICT_MARTIAN ? DROP_MARTIAN : DROP_BAD_OFFLOAD);
        return true;
    }
    struct next_hop hop;
    if (route) {
        next_hop_resolve(&hop, route, frame);
        routed.hop = &hop;
    }
    forward(&routed);
    return true;
}
