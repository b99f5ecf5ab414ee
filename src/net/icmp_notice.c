/* ICMP errors that a net which stands in for other hosts passes on, about packets long gone. */
#include "net/icmp_notice.h"

#include <errno.h>

#include "net/icmp.h"
#include "net/output.h"

#define MESSAGE_MAX (ICMP_HEADER_SIZE + IPV6_HEADER_SIZE + NET_QUOTED_SIZE)

static enum icmp_error_kind complaint_for(int error)
{
    switch (error) {
    case -ENETUNREACH:
        return ICMP_ERROR_NO_ROUTE;
    case -ECONNREFUSED:
        return ICMP_ERROR_PORT;
    case -ENOPROTOOPT:
        return ICMP_ERROR_PROTOCOL;
    case -EACCES:
    case -EPERM:
        return ICMP_ERROR_PROHIBITED;
    case -EMSGSIZE:
        return ICMP_ERROR_TOO_BIG;
    case -ETIME:
        return ICMP_ERROR_HOP_LIMIT;
    default:
        return ICMP_ERROR_NO_HOST;
    }
}

static size_t pointer_for(const struct icmp_error_info *info)
{
    if (info->error == -EMSGSIZE)
        return MIN(info->mtu, IP_LENGTH_MAX);
    return info->error == -ENOPROTOOPT ? IPV6_NEXT_HEADER_OFFSET : 0;
}

static size_t emit(const struct icmp_error_info *info, uint8_t bytes[MESSAGE_MAX])
{
    const bool is_ipv4 = ip_is_v4(&info->source);
    const struct ip_header header = {
        .source = info->source,
        .destination = info->destination,
        .payload_length = NET_QUOTED_SIZE,
        .protocol = info->protocol,
        .hop_limit = 1,
        .fragment.id = info->ip_id,
    };
    icmp_error_emit(complaint_for(info->error), !is_ipv4, pointer_for(info), bytes);
    if (is_ipv4)
        ipv4_emit(&header, bytes + ICMP_HEADER_SIZE);
    else
        ipv6_emit(&header, bytes + ICMP_HEADER_SIZE);
    const size_t size = ICMP_HEADER_SIZE + ip_header_size(&info->source);
    memcpy(bytes + size, info->quoted, NET_QUOTED_SIZE);
    return size + NET_QUOTED_SIZE;
}

static bool find_path(struct net *net, const struct icmp_error_info *info, struct net_path *path)
{
    const struct ip_address *reporter = &info->reporter;
    if (!ip_is_host(reporter) && (info->error == -ECONNREFUSED || info->error == -ENOPROTOOPT))
        reporter = &info->destination;
    *path = (struct net_path){.local = *reporter, .remote = info->source};
    if (net_path_resolve(net, path) < 0)
        *path = (struct net_path){.remote = info->source};
    return net_path_resolve(net, path) == 0 && !path->non_unicast;
}

void transparent_send_icmp_error(struct net *net, const struct icmp_error_info *info)
{
    struct net_path path;
    uint8_t bytes[MESSAGE_MAX];
    if (!icmp_rate_limit_take(net, &net->transparent_icmp_busy_until, TRANSPARENT_ICMP_RATE,
                              TRANSPARENT_ICMP_BURST))
        return;
    if (!find_path(net, info, &path)) {
        packet_drop(net->pool, NULL, DROP_NO_ROUTE);
        return;
    }
    struct packet *packet = packet_from_bytes(net, bytes, emit(info, bytes));
    if (!packet)
        return;
    net_count(net, EVENT_ICMP_ERRORS_SENT);
    icmp_send(net, &path, packet);
}
