/* Declares IPv4 and IPv6 input, and has the steps that the two share. */
#ifndef NET_INPUT_H
#define NET_INPUT_H

#include "net/internal.h"

#define INBOUND_HEADERS_MAX 512

/* The state of a received packet while IP processes it. */
struct inbound {
    struct ip_info ip_info; /* its `header` is `headers` */
    uint8_t hop_limit;
    bool had_fragment_header;
    bool router_alert;
    _Alignas(uint64_t) uint8_t headers[INBOUND_HEADERS_MAX];
};

/* Both take a frame whose IP header lies at `offset`. `non_unicast` is of the link's address. */
void ipv4_input(struct interface *interface, struct packet *packet, size_t offset,
                bool non_unicast);
void ipv6_input(struct interface *interface, struct packet *packet, size_t offset,
                bool non_unicast);

/* The header must have been copied to `inbound->headers` already. */
static inline void input_begin(struct inbound *inbound, struct interface *interface,
                               const struct ip_header *header, size_t header_length,
                               bool non_unicast)
{
    inbound->ip_info = (struct ip_info){
        .source = header->source,
        .destination = header->destination,
        .interface = interface,
        .protocol = header->protocol,
        .ecn = header->ecn,
        .non_unicast = non_unicast,
        .header = inbound->headers,
        .header_length = header_length,
    };
    inbound->hop_limit = header->hop_limit;
    inbound->had_fragment_header = false;
    inbound->router_alert = false;
}

/* Leaves `length` bytes from `offset` on, which the chain must hold. */
static inline void input_strip(struct pool *pool, struct packet *packet, size_t offset,
                               size_t length)
{
    if (packet->chain.length > offset + length)
        chain_truncate(pool, &packet->chain, offset + length);
    chain_trim_front(pool, &packet->chain, offset);
}

/*
 * Whether a packet from outside has our address, and so could pass for one sent over loopback, or
 * has that of another peer of its link.
 */
static inline bool input_source_is_spoofed(const struct interface *interface,
                                           const struct ip_address *source)
{
    return (interface->net->loopback &&
            net_find_address(interface->net, source, interface->index)) ||
           interface_is_other_peer(interface, source);
}

/* Returns whether transparent mode accepts a packet for another host, and marks it if so. */
static inline bool input_accept_nonlocal(struct ip_info *ip_info)
{
    const struct net *net = ip_info->interface->net;
    /* A datagram handler also gets UDP for other groups, which an IPv6 fragment may be part of. */
    const bool may_be_udp = ip_info->protocol == PROTOCOL_UDP || ip_info->protocol == IPV6_FRAGMENT;
    ip_info->nonlocal = (ip_info->non_unicast ? net->datagram_handler && may_be_udp
                                              : net_accepts_nonlocal(net, &ip_info->destination)) &&
                        ip_is_host(&ip_info->source);
    return ip_info->nonlocal;
}

static inline bool input_goes_to_proxy(const struct ip_info *ip_info, struct packet *packet)
{
    struct proxy_handler *proxy =
        ip_info->nonlocal && !ip_info->non_unicast ? ip_info->interface->proxy : NULL;
    return proxy && proxy->takes && proxy->takes(proxy, ip_info, packet);
}

/* Multicast for other hosts is normal traffic, which a network card would filter, not a drop. */
static inline void input_not_for_us(struct net *net, const struct ip_address *destination,
                                    struct packet *packet)
{
    if (!ip_is_multicast(destination)) {
        packet_drop(net->pool, packet, DROP_NOT_FOR_US);
        return;
    }
    net_count(net, EVENT_MULTICAST_FILTERED);
    packet_free(net->pool, packet);
}

#endif
