/*
 * Lets a transport take the frames of an established connection before IP has judged them, as
 * Linux's early demux does. A frame that has the addresses of a current path, and comes from the
 * link that this path leads to, passes every test of IP input that these two calls leave out.
 */
#ifndef NET_EARLY_DEMUX_H
#define NET_EARLY_DEMUX_H

#include "net/net.h"
#include "wire/ip.h"

/*
 * Reads the headers of an Ethernet frame to this interface that holds a whole IP packet, with no
 * options or padding. Returns where the payload starts, or 0 for any other frame.
 */
size_t net_read_plain_headers(const struct interface *interface, const struct chain *chain,
                              struct ip_header *header);

/* Whether the path is current and leads to `link`: the interface's link or a port of it. */
bool net_path_comes_from(const struct net_path *path, const struct interface *interface,
                         const struct link_queue *link);

#endif
