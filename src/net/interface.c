/* Creates and configures interfaces, and passes each received frame to its protocol. */
#include <errno.h>

#include "net/input.h"
#include "net/nd.h"

int interface_new(struct net *net, struct link_queue *link, struct interface **interface)
{
    size_t slot = 0;
    while (slot < NET_INTERFACES_MAX && net->interfaces[slot])
        slot++;
    if (slot == NET_INTERFACES_MAX)
        return -ENOSPC;
    if (link->device->is_loopback && net->loopback)
        return -EEXIST;
    struct interface *made = memory_allocate(&net->runtime->memory, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->net = net;
    made->link = link;
    made->index = (uint16_t)(slot + 1);
    list_init(&made->locals[false]);
    list_init(&made->locals[true]);
    list_init(&made->configured_routes);
    list_init(&made->advertised_routes);
    list_init(&made->peer.paused_hosts);
    net->interfaces[slot] = made;
    net->interface_count++;
    if (link->device->is_loopback) {
        net->loopback = made;
        net_invalidate_paths(net);
    }
    autoconf_reset(made);
    const int error = net->is_switch ? 0 : autoconf_start(made);
    if (error < 0) {
        interface_free(made);
        return error;
    }
    *interface = made;
    return 0;
}

static void each_address(struct interface *interface, void (*visit)(struct local_address *local))
{
    for (size_t family = 0; family < ARRAY_LENGTH(interface->locals); family++) {
        LIST_EACH (node, &interface->locals[family])
            visit(local_of(node));
    }
}

void interface_free(struct interface *interface)
{
    struct net *net = interface->net;
    peer_state_destroy(interface);
    net_disarm(net, &interface->solicitation_timer);
    net_disarm(net, &interface->lifetime_timer);
    net_disarm(net, &interface->mld_timer);
    reassembly_forget(interface);
    neighbour_remove_all(interface);
    destination_forget_redirects(interface, NULL);
    LIST_EACH (node, &interface->configured_routes)
        route_remove(route_of(node));
    LIST_EACH (node, &interface->advertised_routes)
        route_remove(route_of(node));
    each_address(interface, local_address_remove);
    net->interfaces[interface->index - 1] = NULL;
    net->interface_count--;
    if (net->loopback == interface)
        net->loopback = NULL;
    net_invalidate_paths(net);
    memory_release(&net->runtime->memory, interface, sizeof *interface);
}

uint16_t interface_index(const struct interface *interface)
{
    return interface->index;
}

/* The link may have been down in between without a call, so one that is up always restarts. */
void interface_link_changed(struct interface *interface)
{
    net_invalidate_paths(interface->net);
    peer_state_handle_loss(interface);
    if (!interface->link->device->up)
        return;
    each_address(interface, local_address_announce);
    destination_forget_redirects(interface, NULL);
    neighbour_restart_all(interface);
    autoconf_reset(interface);
    peer_state_handle_return(interface);
}

void interface_ports_changed(struct interface *interface, bool announces)
{
    net_invalidate_paths(interface->net);
    if (announces)
        each_address(interface, local_address_repeat);
}

bool interface_accepts_claim(const struct interface *interface, const struct ip_address *address,
                             const struct mac_address *mac)
{
    struct multipoint *multipoint = interface->link->multipoint;
    return !multipoint || !ip_is_host(address) ||
           multipoint_claim(multipoint, address, mac ? mac : &(struct mac_address){0},
                            interface_find_address(interface, address) != NULL);
}

int interface_add_address(struct interface *interface, const struct ip_address *address,
                          unsigned prefix_length)
{
    if (interface->is_bridge_port || prefix_length > IP_BITS - ip_family_bits(address))
        return -EINVAL;
    if (!ip_is_host(address))
        return interface->link->device->is_loopback && ip_is_loopback(address) ? 0 : -EINVAL;
    struct local_address *local = NULL;
    int error = interface->local_count == 0 ? autoconf_start(interface) : 0;
    if (error == 0)
        error =
            local_address_add(interface, address, prefix_length + ip_family_bits(address), &local);
    if (error)
        return error;
    if (local_address_is_broadcast(local, address))
        error = -EINVAL;
    else if (!ip_is_link_local(address) && !interface->link->device->is_loopback)
        error = interface_add_route(interface, address, prefix_length, NULL);
    if (error < 0 && error != -EEXIST) {
        local_address_remove(local);
        return error;
    }
    local_address_announce(local);
    return 0;
}

static void input_bare(struct interface *interface, struct packet *packet)
{
    uint8_t first = 0;
    if (!chain_peek(&packet->chain, 0, &first, sizeof first))
        packet_drop(interface->net->pool, packet, DROP_BAD_FRAME);
    else if (ip_version(&first) == 6)
        ipv6_input(interface, packet, 0, false);
    else
        ipv4_input(interface, packet, 0, false);
}

void interface_input(struct interface *interface, struct packet *packet)
{
    struct pool *pool = interface->net->pool;
    uint8_t header[ETHERNET_HEADER_SIZE];
    if (interface->link->device->bare_ip) {
        input_bare(interface, packet);
        return;
    }
    if (!chain_peek(&packet->chain, 0, header, sizeof header)) {
        packet_drop(pool, packet, DROP_BAD_FRAME);
        return;
    }
    const struct mac_address destination = mac_load(header);
    const bool non_unicast = mac_is_group(&destination);
    const uint16_t type = load16(header + ETHERNET_TYPE_OFFSET);
    if (!non_unicast && !mac_equal(&destination, &interface->link->device->mac))
        packet_drop(pool, packet, DROP_NOT_FOR_US);
    else if (type == ETHERNET_IPV4)
        ipv4_input(interface, packet, sizeof header, non_unicast);
    else if (type == ETHERNET_IPV6)
        ipv6_input(interface, packet, sizeof header, non_unicast);
    else if (type == ETHERNET_ARP)
        arp_input(interface, packet, non_unicast);
    else if (type == ETHERNET_EXPERIMENTAL)
        peer_status_input(interface, packet);
    else
        packet_drop(pool, packet, DROP_UNKNOWN_PROTOCOL);
}
