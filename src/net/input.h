/* The way up through IP, and the steps that both families share. */
#ifndef NET_INPUT_H
#define NET_INPUT_H

#include "net/state.h"

/* Takes a frame as a host does, which forwards nothing. */
void host_input(struct interface *interface, struct packet *packet);

/* Both take a frame whose IP header lies at `offset`. `to_many` is of the link's address. */
void ipv4_input(struct interface *interface, struct packet *packet, size_t offset, bool to_many);
void ipv6_input(struct interface *interface, struct packet *packet, size_t offset, bool to_many);

/* Notes a header that lies in `inbound->headers` already. */
static inline void input_begin(struct inbound *inbound, struct interface *interface,
                               const struct ip_header *header, size_t header_length, bool to_many)
{
    inbound->arrival = (struct arrival){
        .source = header->source,
        .destination = header->destination,
        .interface = interface,
        .protocol = header->protocol,
        .ecn = header->ecn,
        .to_many = to_many,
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

/* A net with a steward passes on UDP for groups too, which an IPv6 fragment may be part of. */
static inline bool input_is_for_other_group(const struct arrival *arrival)
{
    return arrival->interface->net->echo_steward &&
           (arrival->protocol == PROTOCOL_UDP || arrival->protocol == IPV6_FRAGMENT);
}

/* Whether a packet for other hosts goes up all the same, in which case it is marked. */
static inline bool input_stand_in(struct arrival *arrival)
{
    arrival->foreign =
        (arrival->to_many ? input_is_for_other_group(arrival)
                          : net_may_pose_as(arrival->interface->net, &arrival->destination)) &&
        ip_is_host(&arrival->source);
    return arrival->foreign;
}

static inline bool input_goes_to_proxy(const struct arrival *arrival, struct packet *packet)
{
    struct proxy_steward *proxy =
        arrival->foreign && !arrival->to_many ? arrival->interface->proxy : NULL;
    return proxy && proxy->takes(proxy, arrival, packet);
}

/* Other hosts' groups are everyday traffic that a network card would filter, not a fault. */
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
