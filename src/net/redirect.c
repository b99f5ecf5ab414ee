/* Handles ICMP and NDP redirects as a host does (RFC 1122 3.2.2.2, RFC 4861 8). */
#include "net/icmp.h"

#define IPV4_CODE_MAX 3 /* those for a network or a type of service count as for the host */
#define IPV4_GATEWAY_OFFSET 4

/* Packets in flight draw more redirects from the old first hop, which is no error. */
static void ignore(const struct ip_info *ip_info)
{
    packet_drop(ip_info->interface->net->pool, NULL, DROP_ICMP_IGNORED);
}

/* Only the present first hop toward `remote` is believed. Returns whether the sender is that. */
static bool follow(const struct ip_info *ip_info, const struct ip_address *remote,
                   const struct ip_address *next_hop)
{
    const struct interface *interface = ip_info->interface;
    const struct route *route = route_lookup(interface->net, remote, interface);
    if (!route || route->interface != interface || !route_has_gateway(route) ||
        !ip_equal(destination_next_hop(route, remote), &ip_info->source)) {
        ignore(ip_info);
        return false;
    }
    destination_set_next_hop(route, remote, next_hop);
    return true;
}

bool redirect_input_ipv4(const struct ip_info *ip_info, const uint8_t *bytes, size_t length)
{
    const struct ip_address gateway = ip_from_v4(bytes + IPV4_GATEWAY_OFFSET);
    struct icmp_quote quote;
    if (!icmp_quote_parse(bytes + ICMP_HEADER_SIZE, length - ICMP_HEADER_SIZE, false, &quote)) {
        ignore(ip_info);
        return true;
    }
    if (bytes[1] > IPV4_CODE_MAX || ip_info->non_unicast ||
        !ip_equal(&quote.header.source, &ip_info->destination) ||
        !ip_is_host(&quote.header.destination))
        return false;
    /* A correct router may name a gateway of another subnet on the same link. */
    if (route_check_gateway(ip_info->interface, &gateway) < 0)
        ignore(ip_info);
    else
        follow(ip_info, &quote.header.destination, &gateway);
    return true;
}

bool redirect_input_ipv6(const struct ip_info *ip_info, const struct nd_message *message)
{
    const struct ip_address *target = &message->target;
    if (!ip_is_link_local(&ip_info->source) || ip_info->non_unicast ||
        ip_is_link_local(&message->destination) ||
        interface_find_address(ip_info->interface, target) ||
        !(ip_is_link_local(target) || ip_equal(target, &message->destination)))
        return false;
    if (follow(ip_info, &message->destination, target) && message->has_mac)
        neighbour_learn(ip_info->interface, target, &message->mac);
    return true;
}
