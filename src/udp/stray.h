/* UDP without sockets, for a stack that stands in for other hosts. Payload moves by reference. */
#ifndef UDP_STRAY_H
#define UDP_STRAY_H

#include "net/net.h"

/* Embed it. Its functions run inside a step of the stack, and may send. */
struct udp_catcher {
    /* Takes the payload of a datagram for which no socket is bound, even one to a group. */
    void (*take)(struct udp_catcher *catcher, const struct ip_info *ip_info, uint16_t source_port,
                 uint16_t destination_port, struct packet *packet);
    /* An error about a datagram that no socket sent. */
    void (*error)(struct udp_catcher *catcher, const struct net_error *error);
};

/* The most that Linux takes in one large frame, or in one send with UDP_SEGMENT. */
#define UDP_TRAIN_MAX 64

/* How many datagrams of this length can go as one packet along a path that was just resolved. */
size_t udp_train_limit(const struct net_path *path, size_t length);

/*
 * Takes a payload and queues it on the link of such a path. With a `segment_size` it is a train:
 * datagrams of that length, of which the last may be shorter.
 */
void udp_output(struct net *net, struct net_path *path, uint16_t source_port,
                uint16_t destination_port, unsigned header_flags, struct packet *packet);

#endif
