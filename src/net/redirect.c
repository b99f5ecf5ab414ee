/* Redirects, as a host takes them (RFC 1122 3.2.2.2, RFC 4861 8). */
#include "net/redirect.h"

#define IPV4_CODE_MAX 3 /* those for a network or a type of service count as for the host */
#define IPV4_GATEWAY_OFFSET 4

/* Packets that were under way draw more redirects from the old first hop, which is no fault. */
static void ignore(const struct arrival *arrival)
{
    packet_drop(arrival->interface->net->pool, NULL, DROP_ICMP_IGNORED);
}

/* Only the present first hop toward `remote` is believed. Returns whether the sender is that. */
static bool follow(const struct arrival *arrival, const struct ip_address *remote,
                   const struct ip_address *next_hop)
{
    const struct interface *interface = arrival->interface;
    const struct route *route = route_lookup(interface->net, remote, interface);
    if (!route || route->interface != interface || !route_has_gateway(route) ||
        !ip_equal(destination_next_hop(route, remote), &arrival->source)) {
        ignore(arrival);
        return false;
    }
    destination_set_next_hop(route, remote, next_hop);
    return true;
}

bool redirect_input_ipv4(const struct arrival *arrival, const uint8_t *bytes, size_t length)
{
    const struct ip_address gateway = ip_from_v4(bytes + IPV4_GATEWAY_OFFSET);
    struct icmp_quote quote;
    if (!icmp_quote_parse(bytes + ICMP_HEADER_SIZE, length - ICMP_HEADER_SIZE, false, &quote)) {
        ignore(arrival);
        return true;
    }
    if (bytes[1] > IPV4_CODE_MAX || arrival->to_many ||
        !ip_equal(&quote.header.source, &arrival->destination) ||
        !ip_is_host(&quote.header.destination))
        return false;
    /* An honest router may name a gateway of another subnet on the same link. */
    if (route_check_gateway(arrival->interface, &gateway) < 0)
        ignore(arrival);
    else
        follow(arrival, &quote.header.destination, &gateway);
    return true;
}

bool redirect_input_ipv6(const struct arrival *arrival, const struct nd_message *message)
{
    const struct ip_address *target = &message->target;
    if (!ip_is_link_local(&arrival->source) || arrival->to_many ||
        ip_is_link_local(&message->destination) || local_on(arrival->interface, target) ||
        !(ip_is_link_local(target) || ip_equal(target, &message->destination)))
        return false;
    if (!follow(arrival, &message->destination, target) || !message->has_mac)
        return true;
    struct neighbour *neighbour = neighbour_obtain(arrival->interface, target);
    if (neighbour)
        neighbour_learn(neighbour, &message->mac);
    return true;
}
