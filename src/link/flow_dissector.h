/* Finds the IP and transport headers of a frame, and chooses a queue by a hash of its flow. */
#ifndef LINK_FLOW_DISSECTOR_H
#define LINK_FLOW_DISSECTOR_H

#include "buf/chain.h"
#include "wire/ip.h"

/* The size of the Ethernet header, with up to two VLAN tags. */
size_t frame_link_header_size(const struct chain *chain);

/* Looks past up to two VLAN tags. Returns false if the frame does not claim to be IPv4 or IPv6. */
bool frame_find_ip(const struct chain *chain, bool bare_ip, size_t *ip_start, bool *is_ipv6);

struct frame_headers {
    struct ip_header ip; /* its protocol is the one after the extension headers */
    bool is_ipv6;
    size_t transport_start; /* 0 in a fragment, or if the extension headers are cut short */
};

/* Returns false unless the frame has a valid IP header. */
bool frame_find_headers(const struct chain *chain, bool bare_ip, struct frame_headers *headers);

/* Chooses one of `count` queues for an Ethernet frame, so that each flow keeps its order. */
size_t frame_select_queue(const struct chain *chain, size_t count);

#endif
