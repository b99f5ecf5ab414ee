/* ICMP errors that a net which stands in for other hosts passes on, about packets long gone. */
#ifndef NET_ICMP_NOTICE_H
#define NET_ICMP_NOTICE_H

#include "net/net.h"

/* Each answers one packet of a host on our own link, so there can be many. */
#define ICMP_NOTICE_RATE 100000 /* in a second */
#define ICMP_NOTICE_BURST 4096

struct icmp_notice {
    struct ip_address source; /* of the packet, so the one who is told */
    struct ip_address destination;
    /* If no host's, then `destination` for a closed port or protocol, else one of our own. */
    struct ip_address reporter;
    uint8_t protocol;
    uint16_t ip_id;                  /* of IPv4, if it is known */
    uint8_t quoted[NET_QUOTED_SIZE]; /* the start of its transport header */
    /*
     * Negated: ECONNREFUSED, ENOPROTOOPT, ENETUNREACH, EACCES or EPERM for prohibited, EMSGSIZE,
     * ETIME for a hop limit that ran out. Any other says that the host is unreachable.
     */
    int error;
    uint32_t mtu; /* with -EMSGSIZE */
};

/* Queues the error on the link that leads to the source, if the rate allows. It flushes nothing. */
void icmp_notice_send(struct net *net, const struct icmp_notice *notice);

#endif
