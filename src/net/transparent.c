/* What a net that stands in for the world leaves to its steward. */
#include "net/transparent.h"

#include "net/icmp.h"
#include "net/nd.h"
#include "net/output.h"

#define SUBNET_BITS 64

void transparent_set_datagram_handler(struct net *net, struct datagram_handler *steward)
{
    net->datagram_handler = steward;
}

void transparent_set_router_handler(struct interface *interface, struct router_handler *steward)
{
    interface->steward = steward;
}

void transparent_set_proxy_handler(struct interface *interface, struct proxy_handler *steward)
{
    interface->proxy = steward;
}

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
    icmp_set_checksum(net, &path->local, &path->remote, packet);
    net_output(net, path, ip_is_v4(&path->remote) ? PROTOCOL_ICMP : PROTOCOL_ICMPV6,
               NET_MAY_FRAGMENT | header_flags, packet);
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
    nd_send(interface, &local->address, &all_nodes, bytes, size);
}

bool transparent_resolve_neighbour(struct interface *interface, const struct ip_address *address)
{
    if (interface->link->device->bare_ip)
        return true;
    struct neighbour *neighbour = neighbour_find_or_add(interface, address);
    return neighbour && neighbour_resolve(neighbour);
}

void transparent_solicit_neighbour(struct interface *interface, const struct ip_address *address)
{
    if (interface_has_neighbours(interface, true))
        nd_solicit(interface, address, false);
}
