/* Defines the network layer's state. The transports use net/net.h instead. */
#ifndef NET_INTERNAL_H
#define NET_INTERNAL_H

#include "api/transparent.h"
#include "link/multipoint.h"
#include "net/destination_cache.h"
#include "net/local_address.h"
#include "net/neighbour.h"
#include "net/peer_state.h"
#include "net/reassembly.h"
#include "net/route.h"

#define NET_HOP_LIMIT 64
#define NET_ID_BUCKETS 256

struct transport_slot {
    const struct net_transport *transport;
    void *context;
};

struct net {
    struct pool *pool;
    struct runtime *runtime;
    uint64_t generation;
    bool is_transparent;
    struct datagram_handler *datagram_handler; /* or NULL */
    bool is_switch; /* an interface sends nothing until it has an address */
    bool is_router;
    struct transport_slot tcp;
    struct transport_slot udp;
    struct table locals;
    struct route_table routes;
    struct neighbour_table neighbours;
    struct destination_cache destinations;
    struct reassembly reassembly;
    uint64_t icmp_busy_until; /* the state of the rate limit for ICMP errors */
    uint64_t transparent_icmp_busy_until;
    uint16_t fragment_ids[NET_ID_BUCKETS];
    struct interface *loopback; /* or NULL */
    size_t interface_count;
    struct interface *interfaces[NET_INTERFACES_MAX]; /* the slot is the index less 1 */
};

struct interface {
    struct net *net;
    struct link_queue *link;
    struct list locals[2]; /* IPv4, IPv6 */
    uint64_t reachable_time;
    uint16_t index;
    uint8_t hop_limit; /* of IPv6 */

    struct router_handler *router_handler; /* or NULL */
    struct proxy_handler *proxy;           /* or NULL */
    size_t local_count;
    bool is_bridge_port; /* so it may have no address */
    struct list configured_routes;
    struct list advertised_routes;

    uint32_t advertised_mtu; /* 0 if none */
    uint64_t base_reachable_time;
    uint64_t retransmit_time;
    unsigned solicitations;
    struct timer solicitation_timer;
    struct timer lifetime_timer;

    uint64_t icmp_busy_until[2]; /* rate limits for forwarded packets: other errors, and too-big */

    struct timer mld_timer;
    uint64_t mld1_until;

    struct peer_state peer;
};

/* Each use of the one secret has its own tag, so that their hashes are unrelated. */
enum net_hash_use {
    NET_HASH_LOCAL = 1,
    NET_HASH_ROUTE,
    NET_HASH_NEIGHBOUR,
    NET_HASH_DESTINATION,
    NET_HASH_REASSEMBLY,
    NET_HASH_FRAGMENT_ID,
    NET_HASH_STABLE_ADDRESS,
};

/* `detail` has up to 56 bits. */
uint64_t net_hash(const struct net *net, enum net_hash_use use, const struct ip_address *address,
                  uint64_t detail);
uint64_t net_hash_pair(const struct net *net, enum net_hash_use use,
                       const struct ip_address *source, const struct ip_address *destination,
                       uint64_t detail);

/* Makes every path resolve again. Whatever frees something that a path points to must call it. */
static inline void net_invalidate_paths(struct net *net)
{
    net->generation++;
}

static inline void net_count(const struct net *net, enum event event)
{
    net->runtime->counters.events[event]++;
}

static inline void net_arm(const struct net *net, struct timer *timer, uint64_t delay)
{
    timer_arm(&net->runtime->timers, timer, net->runtime->now + delay);
}

static inline void net_disarm(const struct net *net, struct timer *timer)
{
    timer_cancel(&net->runtime->timers, timer);
}

/* Returns NULL if no transport has registered for this protocol. */
static inline const struct transport_slot *net_transport_for(const struct net *net,
                                                             uint8_t protocol)
{
    if (protocol == PROTOCOL_TCP && net->tcp.transport)
        return &net->tcp;
    return protocol == PROTOCOL_UDP && net->udp.transport ? &net->udp : NULL;
}

static inline bool interface_is_router(const struct interface *interface)
{
    return interface->router_handler || interface->net->is_router;
}

static inline bool interface_is_proxy_for(const struct interface *interface,
                                          const struct ip_address *address)
{
    return interface->proxy && interface->proxy->answers_for(interface->proxy, address);
}

static inline bool interface_has_ipv6(const struct interface *interface)
{
    return interface->link->device->caps.mtu >= IPV6_MTU_MIN;
}

/* Whether ARP or NDP can be used on the link at the moment. */
static inline bool interface_has_neighbours(const struct interface *interface, bool is_ipv6)
{
    return interface->link->device->up && !interface->link->device->bare_ip &&
           (!is_ipv6 || interface_has_ipv6(interface));
}

/*
 * The ARP or NDP message that is being received gives these as its sender's addresses. Returns
 * false if it must be ignored. `mac` may be NULL.
 */
bool interface_accepts_claim(const struct interface *interface, const struct ip_address *address,
                             const struct mac_address *mac);

/* Whether the packet that is being received bears the address of another port's host. */
static inline bool interface_is_other_peer(const struct interface *interface,
                                           const struct ip_address *address)
{
    struct multipoint *multipoint = interface->link->multipoint;
    return multipoint && multipoint->receiving != multipoint->sole &&
           !multipoint_accepts_source(multipoint, address);
}

/* Sets the neighbour of a resolved unicast path. Returns false without memory. */
bool path_find_neighbour(struct net *net, struct net_path *path);

/* The path must have just been resolved. */
const struct ip_address *path_next_hop(const struct net *net, const struct net_path *path);

/* Between our own addresses, the scope is that of the interface which has the link-local one. */
uint16_t loopback_scope(const struct net *net, const struct ip_address *a,
                        const struct ip_address *b);

static inline uint16_t interface_scope(const struct interface *interface,
                                       const struct ip_address *a, const struct ip_address *b)
{
    if (!ip_is_link_local(a) && !ip_is_link_local(b))
        return 0;
    return interface->link->device->is_loopback ? loopback_scope(interface->net, a, b)
                                                : interface->index;
}

#endif
