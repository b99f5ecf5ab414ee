/* Receives ICMP and ICMPv6, answers echo requests, and has the helpers for sending any message. */
#ifndef NET_ICMP_H
#define NET_ICMP_H

#include "net/input.h"

#define ICMP_MESSAGE_MAX 2048 /* of anything but an echo */
#define ICMP_RATE 100         /* errors, and echo replies to groups, in a second */
#define ICMP_BURST 50

/* Takes a packet that starts at its ICMP header. */
void icmp_input(const struct inbound *inbound, struct packet *packet);

/* Takes one message from a rate limit, or returns false. `busy_until` is the limit's state. */
bool icmp_rate_limit_take(const struct net *net, uint64_t *busy_until, unsigned rate,
                          unsigned burst);

static inline bool icmp_rate_allows(const struct net *net, uint64_t *busy_until)
{
    return icmp_rate_limit_take(net, busy_until, ICMP_RATE, ICMP_BURST);
}

/* Resolves the path back to a packet's sender. Returns false if there is none. */
bool icmp_reply_path(const struct ip_info *ip_info, struct net_path *path);

/* The message's header must be writable and in one piece, and its checksum field 0. */
void icmp_set_checksum(const struct net *net, const struct ip_address *source,
                       const struct ip_address *destination, struct packet *packet);

/* Takes such a message, sets its checksum and sends it. `flags` are those of net_output(). */
void icmp_send(struct net *net, struct net_path *path, unsigned flags, struct packet *packet);

#endif
