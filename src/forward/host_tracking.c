#include "forward/host_tracking.h"

#include "forward/bridge.h"
#include "net/output.h"
#include "wire/arp.h"
#include "wire/icmp.h"
#include "wire/tcp.h"

#define TARGET_AT (IPV6_HEADER_SIZE + ICMP_HEADER_SIZE) /* in a neighbour solicitation */

static size_t host_count(const struct switch_port *port)
{
    return MIN(port->hosts_learnt, PORT_HOSTS_MAX);
}

static bool has_host(const struct switch_port *port, const struct ip_address *address)
{
    for (size_t i = 0; i < host_count(port); i++) {
        if (ip_equal(&port->hosts[i], address))
            return true;
    }
    return false;
}

static bool is_on_other_port(const struct switch_port *port, const struct ip_address *address)
{
    LIST_EACH (node, &port->forwarder->ports) {
        const struct switch_port *other = switch_port_of(node);
        if (other != port && other->link->device->up && has_host(other, address))
            return true;
    }
    return false;
}

/* A link-local address means another host in each network, so it is not reported beyond its own. */
static void report(struct switch_port *port, enum peer_status_kind status,
                   const struct ip_address *addresses, size_t count)
{
    struct ip_address routable[PORT_HOSTS_MAX];
    size_t routable_count = 0;
    struct interface *network = switch_port_network(port);
    for (size_t i = 0; i < count; i++) {
        peer_status_apply(network, status, &addresses[i]);
        if (!ip_is_link_local(&addresses[i]))
            routable[routable_count++] = addresses[i];
    }
    LIST_EACH (node, &port->forwarder->ports) {
        const struct switch_port *other = switch_port_of(node);
        if (switch_port_network(other) != network)
            peer_status_send(other->interface, status, routable, routable_count);
        else if (other != port)
            peer_status_send(other->interface, status, addresses, count);
    }
}

void host_tracking_report(struct switch_port *port, enum peer_status_kind status)
{
    if (status != PEER_STATUS_GONE) {
        report(port, status, port->hosts, host_count(port));
        return;
    }
    /* If another port has taken the address over, the connections to that one must stay. */
    for (size_t i = 0; i < host_count(port); i++) {
        const struct ip_address *address = &port->hosts[i];
        report(port, is_on_other_port(port, address) ? PEER_STATUS_MOVED : status, address, 1);
    }
}

/* A host is believed about its own addresses, but only its link can say that it is gone. */
static void relay_status(struct switch_port *port, const struct chain *frame)
{
    struct peer_status message;
    if (port->link->device->caps.peer != LINK_PEER_HOST ||
        !peer_status_read(port->interface, frame, &message) || message.kind == PEER_STATUS_GONE)
        return;
    for (size_t i = 0; i < message.count; i++) {
        if (has_host(port, &message.addresses[i]))
            report(port, message.kind, &message.addresses[i], 1);
    }
}

/* In duplicate address detection, a host gives its IPv6 address as the target. */
static bool read_sender(const struct chain *frame, struct ip_address *sender)
{
    uint8_t bytes[ETHERNET_HEADER_SIZE + TARGET_AT + sizeof *sender] = {0};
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
        *sender = ip_load(ip + TARGET_AT);
    return type == ETHERNET_IPV6 && !ip_is_v4(sender) && ip_is_host(sender);
}

/* Otherwise a port could have the connections to any host reset, by naming it and leaving. */
static bool may_own(const struct switch_port *port, const struct ip_address *address)
{
    const struct interface *network = switch_port_network(port);
    if (interface_find_address(network, address))
        return false;
    if (!port->forwarder->router || ip_is_link_local(address))
        return true;
    const struct route *route = route_lookup(network->net, address, network);
    return route && route->interface == network && !route_has_gateway(route);
}

void host_tracking_snoop(struct switch_port *port, const struct packet *packet)
{
    struct ip_address sender;
    relay_status(port, &packet->chain);
    if (read_sender(&packet->chain, &sender) && !has_host(port, &sender) && may_own(port, &sender))
        port->hosts[port->hosts_learnt++ % PORT_HOSTS_MAX] = sender;
}

/* ---- Resets for a host that is gone ---- */

/* Returns the TCP header of a frame that is a whole segment between two hosts, or NULL. */
static const uint8_t *find_tcp(const uint8_t *frame, struct ip_header *ip)
{
    const uint16_t type = load16(frame + ETHERNET_TYPE_OFFSET);
    const uint8_t *bytes = frame + ETHERNET_HEADER_SIZE;
    if (!(type == ETHERNET_IPV4 ? ipv4_parse(bytes, ip)
                                : type == ETHERNET_IPV6 && ipv6_parse(bytes, ip)) ||
        ip->protocol != PROTOCOL_TCP || ip_is_fragment(&ip->fragment) || !ip_is_host(&ip->source) ||
        !ip_is_host(&ip->destination))
        return NULL;
    return bytes + (type == ETHERNET_IPV4 ? ipv4_header_size(bytes) : IPV6_HEADER_SIZE);
}

void host_tracking_send_reset(struct net *net, struct link_queue *link, const struct packet *frame)
{
    uint8_t in[ETHERNET_HEADER_SIZE + IPV4_HEADER_MAX + TCP_HEADER_SIZE] = {0};
    const size_t length = MIN(frame->chain.length, sizeof in);
    struct ip_header in_ip;
    struct tcp_header segment;
    chain_peek(&frame->chain, 0, in, length);
    const uint8_t *in_tcp = find_tcp(in, &in_ip);
    if (!in_tcp || in_tcp + TCP_HEADER_SIZE > in + length ||
        tcp_claimed_size(in_tcp) > in_ip.payload_length ||
        !tcp_header_parse(in_tcp, TCP_HEADER_SIZE, &segment) || (segment.flags & TCP_RST))
        return;
    const struct ip_header ip = {.source = in_ip.destination,
                                 .destination = in_ip.source,
                                 .payload_length = TCP_HEADER_SIZE,
                                 .protocol = PROTOCOL_TCP,
                                 .hop_limit = NET_HOP_LIMIT,
                                 .dont_fragment = true};
    const struct tcp_header reset =
        tcp_reset_for(&segment, in_ip.payload_length - tcp_claimed_size(in_tcp));
    uint8_t bytes[ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + TCP_HEADER_SIZE];
    uint8_t *tcp = bytes + ETHERNET_HEADER_SIZE + ip_header_size(&ip.source);
    memcpy(bytes, in, ETHERNET_HEADER_SIZE);
    memcpy(bytes, in + MAC_SIZE, MAC_SIZE);
    memcpy(bytes + MAC_SIZE, in, MAC_SIZE);
    if (ip_is_v4(&ip.source))
        ipv4_emit(&ip, bytes + ETHERNET_HEADER_SIZE);
    else
        ipv6_emit(&ip, bytes + ETHERNET_HEADER_SIZE);
    tcp_header_emit(
        &reset, pseudo_header_sum(&ip.source, &ip.destination, PROTOCOL_TCP, TCP_HEADER_SIZE), tcp);
    const uint16_t checksum =
        (uint16_t)~checksum_fold(net->runtime->checksum(tcp, TCP_HEADER_SIZE));
    memcpy(tcp + TCP_CHECKSUM_OFFSET, &checksum, sizeof checksum);
    struct packet *packet = packet_from_bytes(net, bytes, (size_t)(tcp - bytes) + TCP_HEADER_SIZE);
    if (packet)
        link_send(link, packet);
}
