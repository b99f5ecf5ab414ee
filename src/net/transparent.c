#include "net/transparent.h"

#include <errno.h>

#include "net/icmp.h"
#include "net/output.h"

#define SUBNET_BITS 64
#define ERROR_MESSAGE_MAX (ICMP_HEADER_SIZE + IPV6_HEADER_SIZE + NET_QUOTED_SIZE)

int transparent_set_link_local(struct interface *interface, const struct ip_address *address)
{
    const int error = interface_add_address(interface, address, SUBNET_BITS);
    if (error)
        return error;
    LIST_EACH (node, &interface->locals[true]) {
        if (local_of(node)->is_generated)
            local_address_remove(local_of(node));
    }
    return 0;
}

void transparent_advertise_router(struct interface *interface,
                                  const struct advertisement *advertisement)
{
    const struct ip_address all_nodes = ipv6_link_group(GROUP_ALL_NODES);
    const struct local_address *local = interface_select_source(interface, &all_nodes, &all_nodes);
    if (!interface->link->device->up || !interface_has_ipv6(interface) || !local ||
        !ip_is_link_local(&local->address))
        return;
    const struct nd_message message = {
        .has_mac = !interface->link->device->bare_ip,
        .mac = interface->link->device->mac,
        .hop_limit = NET_HOP_LIMIT,
        .router_seconds = advertisement->router_seconds,
        .mtu = interface->link->device->caps.mtu,
    };
    const struct nd_prefix prefix = {
        .prefix = ip_prefix(&advertisement->prefix, SUBNET_BITS),
        .length = SUBNET_BITS,
        .on_link = true,
        .autonomous = true,
        .valid_seconds = advertisement->seconds,
        .preferred_seconds = advertisement->seconds,
    };
    uint8_t bytes[ND_ADVERTISEMENT_MAX];
    const size_t size = nd_emit_advertisement(&message, &prefix, &advertisement->resolver, bytes);
    output_on_link(interface, &local->address, &all_nodes, bytes, size, ND_HOP_LIMIT);
}

void transparent_send_echo_reply(struct net *net, struct net_path *path, uint16_t id,
                                 uint16_t sequence, unsigned header_flags, struct packet *packet)
{
    uint8_t *header = chain_prepend(net->pool, &packet->chain, ICMP_HEADER_SIZE);
    if (!header) {
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
        return;
    }
    memset(header, 0, ICMP_HEADER_SIZE);
    header[0] = ip_is_v4(&path->remote) ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY;
    store16(header + ICMP_ECHO_ID_OFFSET, id);
    store16(header + ICMP_ECHO_SEQUENCE_OFFSET, sequence);
    icmp_send(net, path, header_flags, packet);
}

static enum icmp_error_kind error_kind_for(int error)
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

static size_t emit_error(const struct icmp_error_info *info, uint8_t bytes[ERROR_MESSAGE_MAX])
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
    size_t detail = info->error == -EMSGSIZE ? MIN(info->mtu, IP_LENGTH_MAX) : 0;
    if (info->error == -ENOPROTOOPT)
        detail = IPV6_NEXT_HEADER_OFFSET;
    icmp_error_emit(error_kind_for(info->error), !is_ipv4, detail, bytes);
    if (is_ipv4)
        ipv4_emit(&header, bytes + ICMP_HEADER_SIZE);
    else
        ipv6_emit(&header, bytes + ICMP_HEADER_SIZE);
    const size_t size = ICMP_HEADER_SIZE + ip_header_size(&info->source);
    memcpy(bytes + size, info->quoted, NET_QUOTED_SIZE);
    return size + NET_QUOTED_SIZE;
}

void transparent_send_icmp_error(struct net *net, const struct icmp_error_info *info)
{
    uint8_t bytes[ERROR_MESSAGE_MAX];
    if (!icmp_rate_limit_take(net, &net->transparent_icmp_busy_until, TRANSPARENT_ICMP_RATE,
                              TRANSPARENT_ICMP_BURST))
        return;
    struct net_path path = {.local = info->reporter, .remote = info->source};
    if (!ip_is_host(&path.local) && (info->error == -ECONNREFUSED || info->error == -ENOPROTOOPT))
        path.local = info->destination;
    if (net_path_resolve(net, &path) < 0)
        path = (struct net_path){.remote = info->source};
    if (net_path_resolve(net, &path) < 0 || path.non_unicast) {
        packet_drop(net->pool, NULL, DROP_NO_ROUTE);
        return;
    }
    struct packet *packet = packet_from_bytes(net, bytes, emit_error(info, bytes));
    if (!packet)
        return;
    net_count(net, EVENT_ICMP_ERRORS_SENT);
    icmp_send(net, &path, 0, packet);
}
