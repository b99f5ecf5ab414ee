/*
 * Transparent mode: the stack answers for other hosts, as a gateway must. UDP and ICMP echo pass as
 * packets, by reference and without sockets. For TCP, see api/tcp_proxy.h.
 *
 * A handler is embedded in its owner, and NULL removes it. Its functions run while the stack
 * receives a frame, and may send. A function that is given a packet without `const` takes it.
 */
#ifndef API_TRANSPARENT_H
#define API_TRANSPARENT_H

#include <sheaf/core.h>

#include "api/net_types.h"
#include "buf/packet.h"

/* ---- UDP and ICMP ---- */

struct datagram_handler {
    /* Gets an intact echo request for another host. The packet starts at its ICMP header. */
    void (*echo_request)(struct datagram_handler *handler, const struct ip_info *ip_info,
                         struct packet *packet);
    /* Gets the payload of a datagram for which no socket is bound, even a multicast one. */
    void (*udp)(struct datagram_handler *handler, const struct ip_info *ip_info,
                uint16_t source_port, uint16_t destination_port, struct packet *packet);
    /* Gets an ICMP error about a datagram that no socket sent. */
    void (*udp_error)(struct datagram_handler *handler, const struct net_error *error);
};

/* Also turns transparent mode on, for good. */
void stack_set_datagram_handler(struct sheaf_stack *stack, struct datagram_handler *handler);

/*
 * Looks up the path's route, which is cheap if nothing has changed. The next three calls need a
 * path that was just resolved. -ENETUNREACH, -EADDRNOTAVAIL.
 */
int stack_resolve_path(struct sheaf_stack *stack, struct net_path *path);

/* The most datagrams that Linux takes in one GSO frame, or in one send with UDP_SEGMENT. */
#define UDP_GSO_SEGMENTS_MAX 64

/* Returns how many datagrams of this length can go along the path as one GSO packet. */
size_t stack_udp_gso_limit(const struct net_path *path, size_t length);

/*
 * Queues a UDP payload; stack_flush() must follow. With a `segment_size` the packet holds several
 * datagrams of that length, of which the last may be shorter.
 */
void stack_send_udp(struct sheaf_stack *stack, struct net_path *path, uint16_t source_port,
                    uint16_t destination_port, struct ip_params fields, struct packet *packet);

/* Queues an echo reply with the packet as its data; stack_flush() must follow. */
void stack_send_echo_reply(struct sheaf_stack *stack, struct net_path *path, uint16_t id,
                           uint16_t sequence, struct ip_params fields, struct packet *packet);

/* An ICMP error to send about a packet that no longer exists. */
struct icmp_error_info {
    struct ip_address source; /* of the packet, so the receiver of the error */
    struct ip_address destination;
    /*
     * The source of the error. If this is no host's address, a closed port or protocol is reported
     * from `destination`, and anything else from one of the stack's own addresses.
     */
    struct ip_address reporter;
    uint8_t protocol;
    uint16_t ip_id;                  /* of IPv4, if it is known */
    uint8_t quoted[NET_QUOTED_SIZE]; /* the start of the packet's transport header */
    /*
     * Negated: ECONNREFUSED, ENOPROTOOPT, ENETUNREACH, EACCES or EPERM for prohibited, EMSGSIZE, or
     * ETIME for an exceeded hop limit. Any other value says that the host is unreachable.
     */
    int error;
    uint32_t mtu; /* with -EMSGSIZE */
};

/* Sends the error, unless that would exceed the rate limit. */
void stack_send_icmp_error(struct sheaf_stack *stack, const struct icmp_error_info *info);

/* ---- Being the link's router (RFC 4861 6.2) ---- */

struct router_handler {
    /* A host has sent a router solicitation. */
    void (*solicited)(struct router_handler *handler);
    /* Neighbour discovery has shown that a host has this address, or is about to take it. */
    void (*address_seen)(struct router_handler *handler, const struct ip_address *address);
};

/* While it has this handler, the link ignores the advertisements of other routers. */
void stack_set_router_handler(struct sheaf_link *link, struct router_handler *handler);

/* Replaces the generated link-local address, which differs from stack to stack. */
int stack_set_link_local(struct sheaf_link *link, const struct ip_address *address);

struct advertisement {
    struct ip_address prefix;   /* of 64 bits; on-link, and for address autoconfiguration */
    struct ip_address resolver; /* or unspecified */
    uint16_t router_seconds;
    uint32_t seconds; /* the lifetime of the prefix and the resolver */
};

/* Sends a router advertisement to all hosts. It includes the link's MTU. */
void stack_advertise_router(struct sheaf_link *link, const struct advertisement *advertisement);

/* Whether a host on the link is known to have this address. If not, it sends a request. */
bool stack_resolve_neighbour(struct sheaf_link *link, const struct ip_address *address);

/* Sends a neighbour solicitation for an IPv6 address. An answer goes to `address_seen`. */
void stack_solicit_neighbour(struct sheaf_link *link, const struct ip_address *address);

/* ---- Proxy ARP and NDP ---- */

/* Serves hosts that seem to be on the link, and are really reached through this stack. */
struct proxy_handler {
    /* Whether to answer ARP and neighbour discovery for this address. */
    bool (*answers_for)(struct proxy_handler *handler, const struct ip_address *address);
    /*
     * Sees each unicast packet for another host first, from its transport header on, and returns
     * whether it has taken the packet. May be NULL.
     */
    bool (*takes)(struct proxy_handler *handler, const struct ip_info *ip_info,
                  struct packet *packet);
    /* The link's peer is paused, which is reported repeatedly, or has resumed. May be NULL. */
    void (*paused)(struct proxy_handler *handler, bool is_paused);
};

void stack_set_proxy_handler(struct sheaf_link *link, struct proxy_handler *handler);

/*
 * Queues a copy of a packet that another stack gave to `takes`, with new IP headers, or counts a
 * drop. The stack's own senders go first. `path` starts zeroed and caches the route between calls.
 */
void stack_relay_packet(struct sheaf_link *link, struct net_path *path,
                        const struct ip_info *ip_info, const struct packet *packet);

#endif
