/* Sends the network layer's own messages, such as ARP, NDP and ICMP. */
#ifndef NET_OUTPUT_H
#define NET_OUTPUT_H

#include "net/internal.h"
#include "wire/ipv4_options.h"

/*
 * Makes a packet of up to INLINE_SIZE bytes. Returns NULL without memory, which counts as a drop.
 */
struct packet *packet_from_bytes(struct net *net, const uint8_t *bytes, size_t length);

/*
 * Takes a packet that starts after its IPv6 header, and sends it to a group or a neighbour on this
 * link, without a route lookup. It sets the header's payload length.
 */
void output_on_link(struct interface *interface, struct ip_header *header, struct packet *packet);

/* net_output() for IPv4 with NET_MAY_FRAGMENT. The options go in the first fragment alone. */
void output_with_options(struct net *net, struct net_path *path, uint8_t protocol,
                         const struct ipv4_option_bytes *options, struct packet *packet);

#endif
