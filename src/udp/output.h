/* UDP without sockets, for a stack that stands in for other hosts. Payload moves by reference. */
#ifndef UDP_OUTPUT_H
#define UDP_OUTPUT_H

#include "api/transparent.h"
#include "net/net.h"

/* How many datagrams of this length can go as one packet along a path that was just resolved. */
size_t udp_gso_limit(const struct net_path *path, size_t length);

/*
 * Takes a payload and queues it on the link of such a path. With a `segment_size` it is a train:
 * datagrams of that length, of which the last may be shorter.
 */
void udp_output(struct net *net, struct net_path *path, uint16_t source_port,
                uint16_t destination_port, unsigned header_flags, struct packet *packet);

#endif
