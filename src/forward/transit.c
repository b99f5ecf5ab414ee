/* The router's slow path: lifetimes, options, packets that are too long, and ICMP about them. */
#include "forward/transit.h"

#include "forward/router.h"
#include "link/offload.h"
#include "net/icmp_error.h"
#include "net/inbound.h"
#include "wire/ipv4_options.h"
#include "wire/tcp.h"

static struct pool *pool_of(const struct transit *transit)
{
    return transit->entry->net->pool;
}

/* `frame` holds the rest of the packet from `offset` on. */
static void complain(struct interface *interface, const uint8_t *ip, const struct chain *frame,
                     size_t offset, enum icmp_error_kind complaint, size_t detail)
{
    struct pool *pool = interface->net->pool;
    const bool is_ipv6 = ip_version(ip) == 6;
    struct ip_header header;
    if (!(is_ipv6 ? ipv6_parse(ip, &header) : ipv4_parse(ip, &header)))
        return;
    const struct ip_info ip_info = {
        .source = header.source,
        .destination = header.destination,
        .interface = interface,
        .scope = interface_scope(interface, &header.source, &header.source),
        .forwarded = true,
        .header = ip,
        .header_length = is_ipv6 ? IPV6_HEADER_SIZE : ipv4_header_size(ip),
    };
    struct chain rest = {0};
    struct cursor cursor = chain_start(frame);
    cursor_advance(&cursor, offset);
    if (chain_share(pool, &rest, &cursor, MIN(frame->length - offset, IPV6_MTU_MIN)))
        icmp_send_error(&ip_info, &rest, complaint, detail);
    chain_clear(pool, &rest);
}

void transit_refuse(struct transit *transit, enum icmp_error_kind complaint, size_t detail,
                    enum drop_reason reason)
{
    complain(transit->entry, transit_ip(transit), &transit->packet->chain,
             transit_headers_size(transit), complaint, detail);
    packet_drop(pool_of(transit), transit->packet, reason);
}

void router_report_unsent(struct interface *interface, const struct packet *frame)
{
    uint8_t ip[IPV4_HEADER_MAX];
    const size_t length = MIN(sizeof ip, frame->chain.length - ETHERNET_HEADER_SIZE);
    if (!chain_peek(&frame->chain, ETHERNET_HEADER_SIZE, ip, length))
        return;
    const size_t size = ip_version(ip) == 6 ? IPV6_HEADER_SIZE : ipv4_header_size(ip);
    complain(interface, ip, &frame->chain, ETHERNET_HEADER_SIZE + size, ICMP_ERROR_NO_HOST, 0);
}

/* ---- Each check that returns false has dropped the packet. ---- */

static bool refuse(struct transit *transit, enum icmp_error_kind complaint, size_t detail,
                   enum drop_reason reason)
{
    transit_refuse(transit, complaint, detail, reason);
    return false;
}

static bool drop(const struct transit *transit, enum drop_reason reason)
{
    packet_drop(pool_of(transit), transit->packet, reason);
    return false;
}

static bool check_ipv4(struct transit *transit)
{
    const uint8_t *ip = transit_ip(transit);
    const struct ip_options options = ipv4_scan_options(ip);
    if (options.verdict == IP_OPTIONS_SOURCE_ROUTE)
        return refuse(transit, ICMP_ERROR_SOURCE_ROUTE, 0, DROP_SOURCE_ROUTE);
    if (options.verdict != IP_OPTIONS_ACCEPT)
        return refuse(transit, ICMP_ERROR_FIELD, options.fault, DROP_BAD_IP);
    const size_t fault = ipv4_check_record_options(ip);
    if (fault != 0)
        return refuse(transit, ICMP_ERROR_FIELD, fault, DROP_BAD_IP);
    return ip[IPV4_TTL_OFFSET] > 1 || refuse(transit, ICMP_ERROR_HOP_LIMIT, 0, DROP_HOP_LIMIT);
}

/* A header too long to examine is passed on as it is (RFC 9673 5.2). */
static bool check_hop_by_hop(struct transit *transit)
{
    const struct chain *chain = &transit->packet->chain;
    const size_t start = transit_headers_size(transit);
    uint8_t bytes[INBOUND_HEADERS_MAX];
    if (!chain_peek(chain, start, bytes, IPV6_EXTENSION_MIN))
        return drop(transit, DROP_BAD_EXTENSION);
    const size_t size = ipv6_extension_size(IPV6_HOP_BY_HOP, bytes);
    if (start + size > chain->length)
        return drop(transit, DROP_BAD_EXTENSION);
    if (size > sizeof bytes)
        return true;
    chain_peek(chain, start + IPV6_EXTENSION_MIN, bytes + IPV6_EXTENSION_MIN,
               size - IPV6_EXTENSION_MIN);
    const struct ip_options options = ipv6_scan_options(bytes);
    if (options.verdict == IP_OPTIONS_ACCEPT)
        return true;
    if (options.verdict == IP_OPTIONS_DISCARD)
        return drop(transit, DROP_BAD_EXTENSION);
    return refuse(transit,
                  options.verdict == IP_OPTIONS_MALFORMED ? ICMP_ERROR_FIELD : ICMP_ERROR_OPTION,
                  IPV6_HEADER_SIZE + options.fault, DROP_BAD_EXTENSION);
}

static bool check_ipv6(struct transit *transit)
{
    const uint8_t *ip = transit_ip(transit);
    const struct ip_address source = ip_load(ip + IPV6_SOURCE_OFFSET);
    if (ip_is_link_local(&source))
        return refuse(transit, ICMP_ERROR_SCOPE, 0, DROP_MARTIAN);
    if (ip[IPV6_NEXT_HEADER_OFFSET] == IPV6_HOP_BY_HOP && !check_hop_by_hop(transit))
        return false;
    return ip[IPV6_HOP_LIMIT_OFFSET] > 1 ||
           refuse(transit, ICMP_ERROR_HOP_LIMIT, 0, DROP_HOP_LIMIT);
}

/* ---- Sending ---- */

static uint32_t address_on(const struct interface *interface, const struct ip_address *toward)
{
    const struct local_address *local = interface_select_source(interface, toward, toward);
    return local ? ipv4_number(&local->address) : 0;
}

static void sign_options(struct transit *transit, const struct way_out *way)
{
    uint8_t *ip = transit_ip(transit);
    const struct ip_address source = ip_from_v4(ip + IPV4_SOURCE_OFFSET);
    const struct ip_address destination = ip_from_v4(ip + IPV4_DESTINATION_OFFSET);
    const struct ipv4_hop passage = {
        .entry = address_on(transit->entry, &source),
        .exit =
            address_on(way->interface, way->neighbour ? &way->neighbour->address : &destination),
        .time = ipv4_timestamp(way->interface->net->runtime->now),
    };
    ipv4_record_hop(ip, &passage);
    ipv4_set_checksum(ip);
}

/* The length of the longest IP packet that this one stands for. */
static size_t longest_packet(const struct transit *transit)
{
    const struct packet *packet = transit->packet;
    size_t length = packet->chain.length;
    uint8_t tcp[TCP_HEADER_SIZE];
    if (packet->segment_size && chain_peek(&packet->chain, packet->checksum_start, tcp, sizeof tcp))
        length = MIN(length, packet->checksum_start + tcp_claimed_size(tcp) + packet->segment_size);
    return length - transit->link_size;
}

/* The pieces refer to the payload where it lies, and the packet may be a fragment itself. */
static void send_fragments(struct transit *whole, const struct way_out *way)
{
    struct pool *pool = pool_of(whole);
    struct packet *packet = whole->packet;
    const uint16_t field = load16(transit_ip(whole) + IPV4_FRAGMENT_OFFSET_AT);
    const size_t length = packet->chain.length - transit_headers_size(whole);
    const size_t step = (way->mtu - whole->ip_size) / IP_FRAGMENT_UNIT * IP_FRAGMENT_UNIT;
    if ((field & IPV4_OFFSET_MASK) * IP_FRAGMENT_UNIT + length > IP_LENGTH_MAX) {
        drop(whole, DROP_BAD_FRAGMENT);
        return;
    }
    if (packet->checksum == CHECKSUM_PARTIAL && !offload_finish_checksum(pool, packet))
        return;
    struct cursor cursor = chain_start(&packet->chain);
    cursor_advance(&cursor, transit_headers_size(whole));
    for (size_t offset = 0; offset < length; offset += step) {
        const size_t size = MIN(step, length - offset);
        struct transit piece = *whole;
        uint8_t *ip = transit_ip(&piece);
        piece.packet = packet_new(pool);
        if (!piece.packet || !chain_share(pool, &piece.packet->chain, &cursor, size)) {
            packet_drop(pool, piece.packet, DROP_NO_MEMORY);
            break;
        }
        const size_t more = offset + size < length ? IPV4_MORE_FRAGMENTS : 0;
        store16(ip + IPV4_LENGTH_OFFSET, (uint16_t)(piece.ip_size + size));
        store16(ip + IPV4_FRAGMENT_OFFSET_AT,
                (uint16_t)((field + offset / IP_FRAGMENT_UNIT) | more));
        if (offset > 0)
            ipv4_blank_uncopied_options(ip);
        ipv4_set_checksum(ip);
        net_count(way->interface->net, EVENT_FRAGMENTS_SENT);
        transit_send(&piece, 0, way);
    }
    packet_free(pool, packet);
}

/* Cuts a large IPv4 frame whose segments are too long, and fragments those. */
static void send_fragmented_segments(struct transit *whole, const struct way_out *way)
{
    struct pool *pool = pool_of(whole);
    struct packet *packet = whole->packet;
    struct cutter cutter;
    chain_trim_front(pool, &packet->chain, transit_headers_size(whole));
    uint8_t *ip = chain_prepend(pool, &packet->chain, whole->ip_size);
    if (ip)
        memcpy(ip, transit_ip(whole), whole->ip_size);
    packet->checksum_start = (uint16_t)(packet->checksum_start - whole->link_size);
    if (!ip || !cutter_init(&cutter, packet, true)) {
        drop(whole, ip ? DROP_BAD_OFFLOAD : DROP_NO_MEMORY);
        return;
    }
    for (size_t i = 0; i < cutter.segments; i++) {
        struct transit segment = *whole;
        segment.link_size = 0;
        segment.packet = cutter_cut(pool, &cutter, i, 1);
        if (!segment.packet) {
            drop(whole, DROP_NO_MEMORY);
            return;
        }
        chain_peek(&segment.packet->chain, 0, transit_ip(&segment), segment.ip_size);
        net_count(way->interface->net, EVENT_SOFTWARE_SEGMENTS);
        if (segment.packet->chain.length > way->mtu)
            send_fragments(&segment, way);
        else
            transit_send(&segment, segment.ip_size, way);
    }
    packet_free(pool, packet);
}

void transit_forward_slowly(struct transit *transit, const struct way_out *way)
{
    uint8_t *ip = transit_ip(transit);
    if (!(transit->is_ipv6 ? check_ipv6(transit) : check_ipv4(transit)))
        return;
    const bool fits = longest_packet(transit) <= way->mtu;
    if (!fits && (transit->is_ipv6 || load16(ip + IPV4_FRAGMENT_OFFSET_AT) & IPV4_DONT_FRAGMENT)) {
        transit_refuse(transit, ICMP_ERROR_TOO_BIG, way->mtu, DROP_TOO_BIG);
        return;
    }
    ip_decrement_hop_limit(ip, ip, transit->is_ipv6);
    if (!transit->is_ipv6 && transit->ip_size > IPV4_HEADER_SIZE)
        sign_options(transit, way);
    if (fits)
        transit_send(transit, transit_headers_size(transit), way);
    else if (transit->packet->segment_size)
        send_fragmented_segments(transit, way);
    else
        send_fragments(transit, way);
}
