/* Receives IPv6 packets: checks them, processes extension headers and passes them up (RFC 8200). */
#include "net/icmp.h"
#include "net/input.h"
#include "net/nd.h"

/*
 * Each step below gets a packet whose next header, of kind `ip_info.protocol`, has just been moved
 * from its chain to offset `at` of `inbound->headers`. A step that returns false has taken the
 * packet.
 */

static bool drop_extension(const struct inbound *inbound, struct packet *packet)
{
    packet_drop(inbound->ip_info.interface->net->pool, packet, DROP_BAD_EXTENSION);
    return false;
}

static bool refuse(const struct inbound *inbound, struct packet *packet, enum icmp_error_kind kind,
                   size_t pointer)
{
    icmp_send_error(&inbound->ip_info, &packet->chain, kind, pointer);
    return drop_extension(inbound, packet);
}

static bool accept_options(struct inbound *inbound, size_t at, struct packet *packet)
{
    const struct ip_options options = ipv6_scan_options(inbound->headers + at);
    if (options.verdict == IP_OPTIONS_ACCEPT) {
        if (inbound->ip_info.protocol == IPV6_HOP_BY_HOP)
            inbound->router_alert = options.router_alert;
        return true;
    }
    if (options.verdict == IP_OPTIONS_DISCARD ||
        (options.verdict == IP_OPTIONS_REPORT_UNICAST && inbound->ip_info.non_unicast))
        return drop_extension(inbound, packet);
    const bool is_malformed = options.verdict == IP_OPTIONS_MALFORMED;
    return refuse(inbound, packet, is_malformed ? ICMP_ERROR_FIELD : ICMP_ERROR_OPTION,
                  at + options.fault);
}

/* No routing type is supported, not even 0 (RFC 5095), so no segments may be left. */
static bool accept_routing(const struct inbound *inbound, size_t at, struct packet *packet)
{
    if (inbound->headers[at + IPV6_SEGMENTS_LEFT_AT] == 0)
        return true;
    icmp_send_error(&inbound->ip_info, &packet->chain, ICMP_ERROR_FIELD, at + IPV6_ROUTING_TYPE_AT);
    packet_drop(inbound->ip_info.interface->net->pool, packet, DROP_SOURCE_ROUTE);
    return false;
}

/* RFC 7112: a first fragment holds every header, the transport's included. */
static bool holds_all_headers(const struct chain *chain, uint8_t protocol)
{
    uint8_t bytes[INBOUND_HEADERS_MAX];
    const size_t length = MIN(chain->length, sizeof bytes);
    size_t skipped = 0;
    if (!chain_peek(chain, 0, bytes, length) ||
        !ipv6_skip_extensions(bytes, length, &protocol, &skipped))
        return false;
    const size_t needed = protocol == PROTOCOL_TCP ? TCP_HEADER_SIZE : UDP_HEADER_SIZE;
    return protocol == IPV6_NO_NEXT_HEADER || skipped + needed <= chain->length;
}

static bool accept_fragment(struct inbound *inbound, size_t at, struct packet *packet)
{
    const struct ip_fragment fragment = ipv6_fragment_parse(inbound->headers + at);
    const size_t length = packet->chain.length;
    if (inbound->had_fragment_header)
        return drop_extension(inbound, packet);
    inbound->had_fragment_header = true;
    if (!ip_is_fragment(&fragment))
        return true; /* an atomic fragment is not reassembled (RFC 6946) */
    if (fragment.more && length % IP_FRAGMENT_UNIT != 0)
        return refuse(inbound, packet, ICMP_ERROR_FIELD, IPV6_LENGTH_OFFSET);
    if (at - IPV6_HEADER_SIZE + fragment.offset + length > IP_LENGTH_MAX)
        return refuse(inbound, packet, ICMP_ERROR_FIELD, at + IPV6_FRAGMENT_OFFSET_AT);
    if (fragment.offset == 0 && !holds_all_headers(&packet->chain, inbound->headers[at]))
        return refuse(inbound, packet, ICMP_ERROR_HEADERS_CUT, 0);
    if (!reassembly_add(inbound, fragment, packet))
        return false;
    ipv6_set_reassembled(inbound->headers, inbound->ip_info.header_length, packet->chain.length);
    return true;
}

static bool take_extension(struct inbound *inbound, struct packet *packet)
{
    struct ip_info *ip_info = &inbound->ip_info;
    const size_t at = ip_info->header_length;
    uint8_t *bytes = inbound->headers + at;
    if (at + IPV6_EXTENSION_MIN > INBOUND_HEADERS_MAX)
        return refuse(inbound, packet, ICMP_ERROR_HEADERS_LONG, at);
    if (!chain_peek(&packet->chain, 0, bytes, IPV6_EXTENSION_MIN))
        return drop_extension(inbound, packet);
    const size_t size = ipv6_extension_size(ip_info->protocol, bytes);
    if (size > packet->chain.length)
        return drop_extension(inbound, packet);
    if (at + size > INBOUND_HEADERS_MAX)
        return refuse(inbound, packet, ICMP_ERROR_HEADERS_LONG, INBOUND_HEADERS_MAX);
    chain_peek(&packet->chain, IPV6_EXTENSION_MIN, bytes + IPV6_EXTENSION_MIN,
               size - IPV6_EXTENSION_MIN);
    chain_trim_front(ip_info->interface->net->pool, &packet->chain, size);
    ip_info->header_length += size;
    if (ip_info->protocol == IPV6_ROUTING)
        return accept_routing(inbound, at, packet);
    if (ip_info->protocol == IPV6_FRAGMENT)
        return accept_fragment(inbound, at, packet);
    return accept_options(inbound, at, packet);
}

/* `named_at` tracks the offset of the latest Next Header field, for an error to point at. */
static bool take_extensions(struct inbound *inbound, struct packet *packet, size_t *named_at)
{
    struct ip_info *ip_info = &inbound->ip_info;
    for (unsigned count = 0; ipv6_is_extension(ip_info->protocol); count++) {
        const size_t at = ip_info->header_length;
        if (ip_info->protocol == IPV6_HOP_BY_HOP && count > 0)
            return refuse(inbound, packet, ICMP_ERROR_PROTOCOL, *named_at);
        if (count == IPV6_EXTENSIONS_MAX)
            return refuse(inbound, packet, ICMP_ERROR_HEADERS_MANY, at);
        if (!take_extension(inbound, packet))
            return false;
        /* Reassembly brings back the first fragment's headers, which may be of another length. */
        *named_at =
            ip_info->protocol == IPV6_FRAGMENT ? ip_info->header_length - IPV6_FRAGMENT_SIZE : at;
        ip_info->protocol = inbound->headers[*named_at];
    }
    return true;
}

static inline bool is_for_us(const struct interface *interface,
                             const struct ip_address *destination)
{
    LIST_EACH (node, &interface->locals[true]) {
        if (ip_equal(&local_of(node)->address, destination))
            return local_of(node)->state != LOCAL_DUPLICATE;
    }
    /* A multipoint link learns its peers' addresses from their duplicate address detection. */
    if (ip_is_multicast(destination))
        return mld_is_listening(interface, destination) ||
               (interface->link->multipoint && ipv6_is_solicited_node(destination));
    return interface->link->device->is_loopback ||
           net_find_address(interface->net, destination, interface->index);
}

/* Duplicate address detection comes from ::, and its answer from the address that we test. */
static inline bool source_is_valid_only_for_icmp(const struct ip_info *ip_info)
{
    if (ip_info->interface->link->device->is_loopback)
        return false;
    const struct local_address *local =
        interface_find_address(ip_info->interface, &ip_info->source);
    return ip_is_unspecified(&ip_info->source) || (local && local->state != LOCAL_DUPLICATE) ||
           input_source_is_spoofed(ip_info->interface, &ip_info->source);
}

static inline void deliver(struct net *net, struct inbound *inbound, struct packet *packet)
{
    const struct ip_info *ip_info = &inbound->ip_info;
    size_t named_at = IPV6_NEXT_HEADER_OFFSET;
    if (ipv6_is_extension(ip_info->protocol) && !take_extensions(inbound, packet, &named_at))
        return;
    if (input_goes_to_proxy(ip_info, packet))
        return;
    const struct transport_slot *slot = net_transport_for(net, ip_info->protocol);
    if (ip_info->protocol == PROTOCOL_ICMPV6) {
        icmp_input(inbound, packet);
    } else if (source_is_valid_only_for_icmp(ip_info)) {
        packet_drop(net->pool, packet, DROP_MARTIAN);
    } else if (slot) {
        slot->transport->input(slot->context, ip_info, packet);
    } else {
        if (ip_info->protocol != IPV6_NO_NEXT_HEADER)
            icmp_send_error(ip_info, &packet->chain, ICMP_ERROR_PROTOCOL, named_at);
        packet_drop(net->pool, packet, DROP_UNKNOWN_PROTOCOL);
    }
}

static inline bool is_martian(const struct ip_header *header)
{
    return (!ip_is_host(&header->source) && !ip_is_unspecified(&header->source)) ||
           ip_is_loopback(&header->destination);
}

void ipv6_input(struct interface *interface, struct packet *packet, size_t offset, bool non_unicast)
{
    struct net *net = interface->net;
    struct inbound inbound;
    struct ip_header header;
    if (!chain_peek(&packet->chain, offset, inbound.headers, IPV6_HEADER_SIZE) ||
        !ipv6_parse(inbound.headers, &header) ||
        offset + IPV6_HEADER_SIZE + header.payload_length > packet->chain.length) {
        packet_drop(net->pool, packet, DROP_BAD_IP);
        return;
    }
    if (header.payload_length == 0)
        header.payload_length =
            big_tcp_length(header.protocol, packet->chain.length - offset - IPV6_HEADER_SIZE);
    if (!interface->link->device->is_loopback && is_martian(&header)) {
        packet_drop(net->pool, packet, DROP_MARTIAN);
        return;
    }
    input_begin(&inbound, interface, &header, IPV6_HEADER_SIZE,
                non_unicast || ip_is_multicast(&header.destination));
    if (!interface_has_ipv6(interface) || !(is_for_us(interface, &inbound.ip_info.destination) ||
                                            input_accept_nonlocal(&inbound.ip_info))) {
        input_not_for_us(net, &inbound.ip_info.destination, packet);
        return;
    }
    inbound.ip_info.scope = interface_scope(interface, &header.source, &header.destination);
    input_strip(net->pool, packet, offset + IPV6_HEADER_SIZE, header.payload_length);
    deliver(net, &inbound, packet);
}
