/* Sends ICMP errors, and passes those that arrive to TCP and UDP. */
#include <errno.h>

#include "net/icmp.h"
#include "net/output.h"

#define IPV4_ERROR_MAX 576U
#define IPV4_MTU_MIN 68U
#define OWN_HEADERS_MAX (IPV6_HEADER_SIZE + IPV6_FRAGMENT_SIZE + ICMP_QUOTED_TRANSPORT)

/* Whether the packet is an ICMP error itself, or an IPv4 fragment that could be part of one. */
static bool may_be_error(const uint8_t *bytes, size_t length, bool is_ipv6)
{
    struct icmp_quote quote;
    if (icmp_quote_parse(bytes, length, is_ipv6, &quote))
        return quote.header.protocol == (is_ipv6 ? PROTOCOL_ICMPV6 : PROTOCOL_ICMP) &&
               icmp_type_is_error(is_ipv6, quote.transport[0]);
    return !is_ipv6 && ipv4_parse(bytes, &quote.header) && quote.header.fragment.offset != 0;
}

/* What follows the headers in `ip_info` lies at `offset` of `rest`. */
static void send_error(const struct ip_info *ip_info, const struct chain *rest, size_t offset,
                       enum icmp_error_kind kind, size_t pointer)
{
    struct net *net = ip_info->interface->net;
    const bool is_ipv6 = !ip_is_v4(&ip_info->source);
    struct net_path path;
    /* RFC 4443 2.4 (e.3): only an option can ask for an error about a packet to a group. */
    if ((ip_info->non_unicast && kind != ICMP_ERROR_OPTION) || !icmp_reply_path(ip_info, &path))
        return;
    const size_t largest = is_ipv6 ? IPV6_MTU_MIN : MIN(IPV4_ERROR_MAX, path.mtu);
    const size_t room = largest - ip_header_size(&ip_info->source) - ICMP_HEADER_SIZE;
    const size_t length = MIN(room, ip_info->header_length + rest->length - offset);
    uint8_t quoted[IPV6_MTU_MIN];
    memcpy(quoted, ip_info->header, ip_info->header_length);
    chain_peek(rest, offset, quoted + ip_info->header_length, length - ip_info->header_length);
    /* A router has separate limits, so that no flood breaks path MTU discovery or another link. */
    uint64_t *busy_until = ip_info->forwarded
                               ? &ip_info->interface->icmp_busy_until[kind == ICMP_ERROR_TOO_BIG]
                               : &net->icmp_busy_until;
    /* Errors on the loopback link need no rate limit. */
    if (may_be_error(quoted, length, is_ipv6) ||
        (ip_info->interface != net->loopback && !icmp_rate_allows(net, busy_until)))
        return;
    uint8_t header[ICMP_HEADER_SIZE];
    icmp_error_emit(kind, is_ipv6, pointer, header);
    struct packet *packet = packet_from_bytes(net, header, sizeof header);
    if (!packet)
        return;
    if (chain_write(net->pool, &packet->chain, NULL, COPY_KEEP, quoted, length) < length) {
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
        return;
    }
    net_count(net, EVENT_ICMP_ERRORS_SENT);
    icmp_send(net, &path, 0, packet);
}

void icmp_send_error(const struct ip_info *ip_info, const struct chain *rest,
                     enum icmp_error_kind kind, size_t pointer)
{
    send_error(ip_info, rest, 0, kind, pointer);
}

void icmp_send_forwarding_error(struct interface *interface, const uint8_t *ip,
                                const struct chain *frame, size_t ip_offset,
                                enum icmp_error_kind kind, size_t detail)
{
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
    send_error(&ip_info, frame, ip_offset + ip_info.header_length, kind, detail);
}

void net_send_port_unreachable(struct net *net, const struct ip_info *ip_info,
                               struct packet *packet)
{
    icmp_send_error(ip_info, &packet->chain, ICMP_ERROR_PORT, 0);
    packet_drop(net->pool, packet, DROP_NO_SOCKET);
}

/* Completes `error` from the quote, which ends at `end`, and passes it on. */
static void report(const struct interface *interface, const struct icmp_quote *quote,
                   const uint8_t *end, struct net_error *error)
{
    const struct ip_header *header = &quote->header;
    const struct transport_slot *slot = net_transport_for(interface->net, header->protocol);
    if (!slot)
        return;
    error->local = header->source;
    error->remote = header->destination;
    error->scope = interface_scope(interface, &header->source, &header->destination);
    error->link = interface->index;
    memcpy(error->quoted, quote->transport, sizeof error->quoted);
    error->rest = quote->transport + sizeof error->quoted;
    error->rest_length = (size_t)(end - error->rest);
    slot->transport->error(slot->context, error);
}

/* For a router that gives no MTU, returns the next common one below the packet (RFC 1191 7). */
static uint32_t plateau_below(size_t length)
{
    static const uint16_t plateaus[] = {32000, 17914, 8166, 4352, 2002, 1492, 1006};
    for (size_t i = 0; i < ARRAY_LENGTH(plateaus); i++) {
        if (plateaus[i] < length)
            return plateaus[i];
    }
    return PATH_MTU_FLOOR_IPV4;
}

bool icmp_error_input(const struct ip_info *ip_info, int error, uint32_t mtu,
                      const uint8_t *message, size_t length)
{
    const bool is_ipv6 = !ip_is_v4(&ip_info->source);
    struct icmp_quote quote;
    /* A correct router also reports fragments other than the first, which have no ports. */
    if (!icmp_quote_parse(message + ICMP_HEADER_SIZE, length - ICMP_HEADER_SIZE, is_ipv6, &quote)) {
        packet_drop(ip_info->interface->net->pool, NULL, DROP_ICMP_IGNORED);
        return true;
    }
    if (ip_info->non_unicast || !ip_equal(&quote.header.source, &ip_info->destination))
        return false;
    if (error == -EMSGSIZE && is_ipv6 && mtu < IPV6_MTU_MIN)
        return false; /* RFC 8201 4 */
    if (error == -EMSGSIZE && !is_ipv6) {
        if (mtu < IPV4_MTU_MIN)
            mtu = plateau_below(IPV4_HEADER_SIZE + quote.header.payload_length);
        mtu = MAX(mtu, PATH_MTU_FLOOR_IPV4);
    }
    net_count(ip_info->interface->net, EVENT_ICMP_ERRORS_RECEIVED);
    /* IPv6 routers do not fragment, and an echo reply has no transport to act on the error. */
    if (error == -EMSGSIZE && quote.header.protocol == PROTOCOL_ICMPV6 &&
        quote.transport[0] == ICMP6_ECHO_REPLY) {
        struct net_path path = {.local = quote.header.source, .remote = quote.header.destination};
        path.scope = interface_scope(ip_info->interface, &path.local, &path.remote);
        net_path_lower_mtu(ip_info->interface->net, &path, mtu);
    }
    struct net_error info = {.error = error,
                             .mtu = mtu,
                             .reporter = ip_info->source,
                             .report_params = ip_info_params(ip_info)};
    memcpy(info.icmp_header, message, sizeof info.icmp_header);
    report(ip_info->interface, &quote, message + length, &info);
    return true;
}

void icmp_report_host_unreachable(struct interface *interface, const struct packet *frame)
{
    uint8_t ip[IPV4_ERROR_MAX - IPV4_HEADER_SIZE - ICMP_HEADER_SIZE];
    _Static_assert(sizeof ip >= OWN_HEADERS_MAX, "it holds the headers that we send");
    const size_t length = MIN(sizeof ip, frame->chain.length - ETHERNET_HEADER_SIZE);
    struct icmp_quote quote;
    if (!chain_peek(&frame->chain, ETHERNET_HEADER_SIZE, ip, length))
        return;
    if (icmp_quote_parse(ip, MIN(length, OWN_HEADERS_MAX), frame->is_ipv6, &quote)) {
        struct net_error info = {.error = -EHOSTUNREACH,
                                 .reporter = quote.header.source,
                                 .report_params.hop_limit = UINT8_MAX};
        icmp_error_emit(ICMP_ERROR_NO_HOST, frame->is_ipv6, 0, info.icmp_header);
        report(interface, &quote, ip + length, &info);
    }
    if (interface->net->is_router)
        icmp_send_forwarding_error(interface, ip, &frame->chain, ETHERNET_HEADER_SIZE,
                                   ICMP_ERROR_NO_HOST, 0);
}
