/* This header describes received packets and paths, for IP and for the code above the core. */
#ifndef API_NET_TYPES_H
#define API_NET_TYPES_H

#include "wire/icmp.h"

struct interface;
struct link_queue;
struct neighbour;

/* The fields of an IP header that a sender chooses. A hop limit of 0 means the link's default. */
struct ip_params {
    uint8_t traffic_class;
    uint8_t hop_limit;
};

/* What IP knows about a packet that it passes up. */
struct ip_info {
    struct ip_address source;
    struct ip_address destination;
    struct interface *interface;
    uint16_t scope; /* the interface's index if either address is link-local, else 0 */
    uint8_t protocol;
    uint8_t ecn;           /* enum ecn */
    bool non_unicast;      /* sent to a broadcast or multicast address, of IP or of the link */
    bool nonlocal;         /* sent to another host, and accepted in transparent mode */
    bool forwarded;        /* it was to be forwarded, and goes no further up */
    const uint8_t *header; /* a private copy of the IP headers, for an ICMP error to quote */
    size_t header_length;
};

static inline struct ip_params ip_info_params(const struct ip_info *ip_info)
{
    const uint8_t *header = ip_info->header;
    if (ip_is_v4(&ip_info->source))
        return (struct ip_params){header[1], header[IPV4_TTL_OFFSET]};
    return (struct ip_params){(uint8_t)(load16(header) >> 4), header[IPV6_HOP_LIMIT_OFFSET]};
}

#define NET_QUOTED_SIZE 8

/* An ICMP error about a packet that claims to be ours, or a next hop that does not answer. */
struct net_error {
    struct ip_address local;
    struct ip_address remote;
    uint16_t scope;
    uint8_t quoted[NET_QUOTED_SIZE]; /* the start of the transport header */
    int error;    /* negated: EMSGSIZE, ECONNREFUSED, ENOPROTOOPT, EHOSTUNREACH, ENETUNREACH... */
    uint32_t mtu; /* with -EMSGSIZE; a transport that believes it calls net_path_lower_mtu() */
    /* The ICMP message. For a next hop that does not answer, it is the one a router would send. */
    uint8_t icmp_header[ICMP_HEADER_SIZE];
    struct ip_address reporter;
    struct ip_params report_params;
    uint16_t link;       /* the index of its interface */
    const uint8_t *rest; /* what it quotes after `quoted`; valid during the call */
    size_t rest_length;
};

/*
 * A pair of addresses and the cached route between them. Zero it and set the first three members;
 * the others belong to the IP layer.
 */
struct net_path {
    struct ip_address local; /* if unspecified, resolving the path chooses it */
    struct ip_address remote;
    uint16_t scope;
    uint16_t mtu;        /* of the whole path, as far as is known */
    uint16_t next_id;    /* of IPv4 packets that cannot be fragmented */
    bool non_unicast;    /* it leads to a broadcast or multicast address */
    uint64_t generation; /* the rest is valid while this equals the net's own, which is never 0 */
    struct link_queue *link;
    struct interface *interface;
    struct neighbour *neighbour;
};

#endif
