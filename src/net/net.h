/*
 * This is the network layer's interface for TCP, UDP and the stack: interfaces, addresses, paths
 * and output. The layer is a host's Ethernet, ARP, NDP, IP and ICMP. Forwarding is in forward/.
 */
#ifndef NET_NET_H
#define NET_NET_H

#include "api/net_types.h"
#include "link/link.h"

#define NET_INTERFACES_MAX 1024

struct net;

enum ecn {
    ECN_NOT_CAPABLE,
    ECN_CAPABLE_1,
    ECN_CAPABLE_0,
    ECN_CONGESTED,
};

/* The hosts that are reached through an interface: all, or those at or behind one address. */
struct net_peer {
    const struct interface *interface;
    const struct ip_address *address; /* or NULL */
};

enum peer_event {
    PEER_RESUMED,  /* it takes frames again */
    PEER_RETURNED, /* likewise, but frames were dropped, and it may have started afresh */
    PEER_CUT_OFF,  /* the switch in front of it has not come back */
    PEER_GONE,
};

struct net_transport {
    /* Takes the packet, which starts at the transport header and has no link padding. */
    void (*input)(void *context, const struct ip_info *ip_info, struct packet *packet);
    /* Never called from inside net_output(). */
    void (*error)(void *context, const struct net_error *error);
    /* Never called from inside net_output() either. May be NULL. */
    void (*peer_changed)(void *context, const struct net_peer *peer, enum peer_event event);
};

enum net_output_flag {
    NET_ECN_CAPABLE = 0x1,
    NET_MAY_FRAGMENT = 0x2, /* fragment it to the path MTU; otherwise it goes whole, with DF */
    NET_NO_DF = 0x4,        /* routers may fragment it */
};

/* Flags that give a packet this traffic class and, unless it is 0, this hop limit. */
#define NET_TRAFFIC_CLASS_SHIFT 8
#define NET_HOP_LIMIT_SHIFT 16

static inline unsigned net_header_flags(uint8_t traffic_class, uint8_t hop_limit)
{
    return (unsigned)traffic_class << NET_TRAFFIC_CLASS_SHIFT | (unsigned)hop_limit
                                                                    << NET_HOP_LIMIT_SHIFT;
}

struct net *net_new(struct pool *pool);

/* Its interfaces must have been freed. Accepts NULL. */
void net_free(struct net *net);

/* Whether frames wait for a neighbour's link address. */
bool net_awaits_neighbours(const struct net *net);

/* For TCP and UDP. */
void net_register(struct net *net, uint8_t protocol, const struct net_transport *transport,
                  void *context);

/*
 * Turns on transparent mode for good. Packets for other hosts are then passed up as `nonlocal`, and
 * a path may have any host's address as its source. The layer answers no echo request for them.
 */
void net_set_transparent(struct net *net);
bool net_accepts_nonlocal(const struct net *net, const struct ip_address *address);

/* ---- Interfaces: a link with addresses. The link stays its owner's. ---- */

int interface_new(struct net *net, struct link_queue *link, struct interface **interface);
void interface_free(struct interface *interface);

/* Indexes start at 1. */
uint16_t interface_index(const struct interface *interface);

/* Takes a frame that the link received. */
void interface_input(struct interface *interface, struct packet *packet);

/* Call it after the link changed. It may send. */
void interface_link_changed(struct interface *interface);

/* A port of its multipoint link has come or gone. It may send. */
void interface_ports_changed(struct interface *interface, bool announces);

/* For the link's `host_changed` upcall. It may send. */
void interface_host_changed(struct interface *interface, enum peer_status_kind kind,
                            const struct ip_address *address);

/* For the link's `paused` upcall. It may send. */
void interface_peer_paused(struct interface *interface);

/* Ends the connections through it, and drops the frames that wait for its neighbours. */
void interface_forget_peer(struct interface *interface);

/*
 * `prefix_length` counts in the address's own family. -EINVAL for what cannot be a host's address,
 * -EEXIST if the stack has it, -ENOSPC past the limit, -ENOMEM.
 */
int interface_add_address(struct interface *interface, const struct ip_address *address,
                          unsigned prefix_length);

/* Fails with -EINVAL unless it can be another host, -ENETUNREACH if it is off-link, or -ENOMEM. */
int interface_set_gateway(struct interface *interface, const struct ip_address *gateway);

bool net_has_address(const struct net *net, const struct ip_address *address);

/* ---- Sending ---- */

/*
 * Makes `mtu` and `link` current, which is cheap if nothing changed. A link that is down still
 * routes. -ENETUNREACH without a route, -EADDRNOTAVAIL without a source address; `link` is then
 * NULL. If either address is link-local and `scope` is 0, it is set: to the only link there is.
 */
int net_path_resolve(struct net *net, struct net_path *path);

/* Returns the MTU of a resolved path's link, or in IPv6 a lower one that a router advertised. */
uint16_t net_path_link_mtu(const struct net_path *path);

bool net_path_has_gateway(const struct net *net, const struct net_path *path); /* once resolved */
bool net_path_leads_to(struct net *net, struct net_path *path, const struct net_peer *peer);

/* Whether the other end, or the next hop, is known to exist but takes no frames. */
bool net_path_is_paused(struct net *net, struct net_path *path);

/* The transport saw the peer answer, so the next hop need not be probed. Cheap. */
void net_path_confirm(struct net *net, struct net_path *path);

/* Remembers, for a time, a lower MTU toward `path->remote`. */
void net_path_lower_mtu(struct net *net, struct net_path *path, uint32_t mtu);

/*
 * Takes a packet that starts at its transport header, and queues it on the link of a path that was
 * just resolved. A partial checksum has `checksum_start` 0.
 */
void net_output(struct net *net, struct net_path *path, uint8_t protocol, unsigned flags,
                struct packet *packet);

/*
 * The same without a packet, for a small one that the link can take in its own memory. Returns
 * where to write the `length` bytes, with a partial checksum, or NULL if it needs net_output().
 */
uint8_t *net_output_in_place(struct net *net, struct net_path *path, uint8_t protocol,
                             unsigned flags, size_t length);

/* Takes a packet as it was passed up, and answers it with a port unreachable where allowed. */
void net_send_port_unreachable(struct net *net, const struct ip_info *ip_info,
                               struct packet *packet);

#endif
