/* Sends the network layer's own messages, such as ARP, NDP and ICMP, and fragments packets. */
#ifndef NET_OUTPUT_H
#define NET_OUTPUT_H

#include "net/internal.h"
#include "wire/ipv4_options.h"

/*
 * Makes a packet of up to INLINE_SIZE bytes. Returns NULL without memory, which counts as a drop.
 */
struct packet *packet_from_bytes(struct net *net, const uint8_t *bytes, size_t length);

#define MLD_HOP_LIMIT 1

/*
 * Sends an ICMPv6 message to a group or a neighbour on this link, without a route lookup. The hop
 * limit is ND_HOP_LIMIT, or MLD_HOP_LIMIT, which also adds the Router Alert that MLD needs.
 */
void output_on_link(struct interface *interface, const struct ip_address *source,
                    const struct ip_address *destination, const uint8_t *bytes, size_t length,
                    uint8_t hop_limit);

/* net_output() for IPv4 with NET_MAY_FRAGMENT. The options go in the first fragment alone. */
void output_with_options(struct net *net, struct net_path *path, uint8_t protocol,
                         const struct ipv4_option_bytes *options, struct packet *packet);

/* The IP headers for a packet's fragments. In IPv6 they end with the fragment header. */
struct fragment_headers {
    uint8_t first[IPV4_HEADER_MAX];
    uint8_t later[IPV4_HEADER_MAX]; /* no longer than the first */
};

/*
 * Takes a packet whose payload starts at `start`, and which may be a fragment itself. Returns its
 * fragments, which start at their IP headers and refer to the payload where it lies. If it cannot
 * make all it drops the packet and returns none, since a part would only fill the receiver's
 * memory.
 */
struct packet_queue make_fragments(struct net *net, struct packet *packet, size_t start,
                                   const struct fragment_headers *headers, size_t mtu);

#endif
