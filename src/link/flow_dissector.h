/* Where a frame's IP header starts, for software offloads and for drivers. */
#ifndef LINK_FLOW_DISSECTOR_H
#define LINK_FLOW_DISSECTOR_H

#include "buf/chain.h"

/* Looks past up to two VLAN tags. False if the frame does not claim to be IPv4 or IPv6. */
bool frame_find_ip(const struct chain *chain, bool bare_ip, size_t *ip_start, bool *is_ipv6);

/* Of an Ethernet frame, with up to two VLAN tags. */
size_t frame_link_header_size(const struct chain *chain);

#endif
