/* A switch keeps no state of connections. It tells who is paused or gone, and each host acts. */
#include "forward/host_tracking.h"

#include "forward/bridge.h"
#include "net/internal.h"
#include "net/remote_peers.h"
#include "wire/arp.h"
#include "wire/icmp.h"
#include "wire/ip.h"

#define ND_TARGET_OFFSET 8

struct port_hosts {
    size_t count;
    size_t next; /* to be replaced */
    struct ip_address addresses[PORT_HOSTS_MAX];
};

/* The interface that has the addresses and routes of the port's network. */
static struct interface *network_of(struct interface *port)
{
    return port->port ? port->port->bridge->interface : port;
}

/* A host that checks its IPv6 address for duplicates names it as the target. */
static bool read_sender(const struct chain *frame, struct ip_address *sender)
{
    uint8_t bytes[ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + ND_TARGET_OFFSET + sizeof *sender] = {
        0};
    const uint8_t *ip = bytes + ETHERNET_HEADER_SIZE;
    struct arp_message message;
    if (!chain_peek(frame, 0, bytes, MIN(frame->length, sizeof bytes)))
        return false;
    const uint16_t type = load16(bytes + ETHERNET_TYPE_OFFSET);
    if (type == ETHERNET_ARP && arp_parse(ip, &message)) {
        *sender = message.sender;
        return ip_is_host(sender);
    }
    *sender = ip_load(ip + IPV6_SOURCE_OFFSET);
    if (ip_is_unspecified(sender) && ip[IPV6_NEXT_HEADER_OFFSET] == PROTOCOL_ICMPV6 &&
        ip[IPV6_HEADER_SIZE] == ICMP6_NEIGHBOUR_SOLICITATION)
        *sender = ip_load(ip + IPV6_HEADER_SIZE + ND_TARGET_OFFSET);
    return type == ETHERNET_IPV6 && !ip_is_v4(sender) && ip_is_host(sender);
}

static bool has_host(const struct interface *port, const struct ip_address *address)
{
    const struct port_hosts *hosts = port->peers.port_hosts;
    for (size_t i = 0; hosts && i < hosts->count; i++) {
        if (ip_equal(&hosts->addresses[i], address))
            return true;
    }
    return false;
}

/* Else a port could have the connections to any host reset, by naming it and leaving. */
static bool may_have(struct interface *port, const struct ip_address *address)
{
    struct interface *network = network_of(port);
    if (interface_find_address(network, address))
        return false;
    if (!port->net->router || ip_is_link_local(address))
        return true;
    const struct route *route = route_lookup(port->net, address, network);
    return route && route->interface == network && !route_has_gateway(route);
}

static bool is_shared(const struct interface *port, const struct ip_address *address)
{
    for (size_t slot = 0; slot < NET_INTERFACES_MAX; slot++) {
        const struct interface *other = port->net->interfaces[slot];
        if (other && other != port && other->link->device->up && has_host(other, address))
            return true;
    }
    return false;
}

/* A link-local address means another host in each network. */
static void report(struct interface *port, enum peer_status_kind kind,
                   const struct ip_address *addresses, size_t count)
{
    struct ip_address routed[PORT_HOSTS_MAX];
    size_t routed_count = 0;
    struct interface *network = network_of(port);
    for (size_t i = 0; i < count; i++) {
        remote_peers_note(network, kind, &addresses[i]);
        if (!ip_is_link_local(&addresses[i]))
            routed[routed_count++] = addresses[i];
    }
    for (size_t slot = 0; slot < NET_INTERFACES_MAX; slot++) {
        struct interface *other = port->net->interfaces[slot];
        if (!other || other == port)
            continue;
        if (network_of(other) == network)
            peer_status_send(other, kind, addresses, count);
        else
            peer_status_send(other, kind, routed, routed_count);
    }
}

/* A host is believed about its own addresses, except that it is gone: its link tells that. */
static void pass_on_notice(struct interface *port, const struct chain *frame)
{
    struct peer_status notice;
    if (port->link->device->abilities.peer != LINK_PEER_HOST ||
        !remote_peers_read(port, frame, &notice) || notice.kind == PEER_STATUS_GONE)
        return;
    for (size_t i = 0; i < notice.count; i++) {
        if (has_host(port, &notice.addresses[i]))
            report(port, notice.kind, &notice.addresses[i], 1);
    }
}

void port_hosts_learn(struct interface *port, const struct packet *frame)
{
    struct ip_address address;
    pass_on_notice(port, &frame->chain);
    if (!read_sender(&frame->chain, &address) || has_host(port, &address) ||
        !may_have(port, &address))
        return;
    struct port_hosts *hosts = port->peers.port_hosts;
    if (!hosts)
        hosts = memory_allocate(&port->net->runtime->memory, sizeof *hosts);
    if (!hosts)
        return;
    port->peers.port_hosts = hosts;
    hosts->addresses[hosts->next++] = address;
    hosts->count = MAX(hosts->count, hosts->next);
    hosts->next %= PORT_HOSTS_MAX;
}

void port_hosts_report(struct interface *port, enum peer_status_kind kind)
{
    const struct port_hosts *hosts = port->peers.port_hosts;
    if (!hosts)
        return;
    if (kind != PEER_STATUS_GONE) {
        report(port, kind, hosts->addresses, hosts->count);
        return;
    }
    /* Where a successor has the address already, its own connections must stay. */
    for (size_t i = 0; i < hosts->count; i++) {
        const struct ip_address *address = &hosts->addresses[i];
        report(port, is_shared(port, address) ? PEER_STATUS_MOVED : PEER_STATUS_GONE, address, 1);
    }
}

void port_hosts_free(struct interface *port)
{
    struct port_hosts *hosts = port->peers.port_hosts;
    memory_release(&port->net->runtime->memory, hosts, sizeof *hosts);
    port->peers.port_hosts = NULL;
}
