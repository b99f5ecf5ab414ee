/* This header defines what TCP and UDP sockets share: addresses, a handler and an error. */
#ifndef SOCKBUF_SOCKET_H
#define SOCKBUF_SOCKET_H

#include <errno.h>

#include "api/socket_options.h"
#include "base/hash_table.h"
#include "net/net.h"
#include "sockbuf/completion_queue.h"
#include "wire/ip.h"

/* A socket's options for one family. */
struct socket_ip_options {
    struct ip_params params;
    uint8_t fragmentation : 4; /* enum fragmentation_flag */
    uint8_t icmp_errors : 2;   /* enum icmp_errors */
    bool no_checksum : 1;
    bool accepts_no_checksum : 1;
};

struct sheaf_socket {
    struct table_node entry; /* in its protocol's bind table or connection table */
    struct net_path path;
    uint16_t local_port;
    uint16_t remote_port;
    int16_t error;
    uint8_t protocol;
    bool ipv6_only : 1; /* the wildcard of all zeros leaves IPv4 out */
    bool reuse_address : 1;
    bool reuse_port : 1;
    bool listens : 1;
    bool has_priority : 1;
    uint8_t events;                         /* raised and not yet reported */
    struct socket_ip_options ip_options[2]; /* of IPv4 and IPv6 */
    struct completion_queue *cq;
    struct list_node ready_node;
    sheaf_socket_handler *handler;
    void *context;
    struct wired_pair wired;
};

/* An endpoint in the core's own types. */
struct endpoint {
    struct ip_address address;
    uint16_t port;
    uint16_t scope;
};

static inline bool ip_needs_scope(const struct ip_address *address)
{
    return ip_is_link_local(address) || ip_is_multicast(address);
}

static inline struct endpoint endpoint_import(const struct sheaf_endpoint *theirs)
{
    struct endpoint endpoint = {.address = address_to_ip(&theirs->address), .port = theirs->port};
    endpoint.scope = ip_needs_scope(&endpoint.address) ? theirs->link : 0;
    return endpoint;
}

static inline struct sheaf_endpoint endpoint_export(const struct ip_address *address, uint16_t port,
                                                    uint16_t scope)
{
    return (struct sheaf_endpoint){address_from_ip(*address), port,
                                   ip_needs_scope(address) ? scope : 0};
}

static inline const struct socket_ip_options *socket_ip_options(const struct sheaf_socket *socket,
                                                                const struct ip_address *remote)
{
    return &socket->ip_options[!ip_is_v4(remote)];
}

/*
 * A socket with priority waits for no turn at a full link, until the backlog has doubled. One BIG
 * TCP frame is longer than that, and does not count.
 */
static inline bool socket_may_overfill(const struct sheaf_socket *socket,
                                       const struct link_queue *link)
{
    const size_t big_frame = link_has_big_tcp(link) ? LINK_BIG_FRAME_MAX : 0;
    return socket->has_priority && link->device->up &&
           link->backlog.bytes < 2 * LINK_BACKLOG_BYTES + big_frame &&
           link->backlog.count < 2 * (size_t)LINK_BACKLOG_FRAMES;
}

_Static_assert((unsigned)FRAGMENTATION_BY_ROUTERS == NET_NO_DF, "the flag is passed on as it is");

/* For net_output(). The hop limit is for unicast only, and TCP keeps the ECN bits to itself. */
static inline unsigned socket_header_flags(const struct sheaf_socket *socket,
                                           const struct net_path *path)
{
    const struct socket_ip_options *options = socket_ip_options(socket, &path->remote);
    const struct ip_params fields = options->params;
    const unsigned ecn_bits = socket->protocol == PROTOCOL_TCP ? IP_ECN_MASK : 0;
    const bool to_group = path->non_unicast && ip_is_multicast(&path->remote);
    return net_header_flags((uint8_t)(fields.traffic_class & ~ecn_bits),
                            to_group ? 0 : fields.hop_limit) |
           (options->fragmentation & NET_NO_DF);
}

static inline void socket_notify(struct sheaf_socket *socket, unsigned events)
{
    if (!socket->handler || !events)
        return;
    socket->events |= (uint8_t)events;
    if (!list_is_linked(&socket->ready_node))
        list_append(&socket->cq->ready_sockets, &socket->ready_node);
}

static inline void socket_clear_handler(struct sheaf_socket *socket)
{
    list_remove(&socket->ready_node);
    socket->handler = NULL;
    socket->events = 0;
}

static inline void socket_wire(struct sheaf_socket *socket, const void *buffer, size_t length,
                               bool to_fill)
{
    struct completion_queue *cq = socket->cq;
    wired_use(&cq->wiring, cq->pool->runtime, &socket->wired, (void *)buffer, length, to_fill);
}

/*
 * Resolves the path from the socket's own address to `remote`. -EINVAL if that is no peer, and
 * -EAFNOSUPPORT if the socket is bound in the other family.
 */
static inline int socket_route(const struct sheaf_socket *socket, struct net *net,
                               const struct endpoint *remote, struct net_path *path)
{
    const struct ip_address *local = &socket->path.local;
    const bool either_family = !socket->ipv6_only && (local->words[0] | local->words[1]) == 0;
    if (!remote->port || ip_is_unspecified(&remote->address))
        return -EINVAL;
    if (!either_family && ip_is_v4(local) != ip_is_v4(&remote->address))
        return -EAFNOSUPPORT;
    *path = (struct net_path){.local = *local,
                              .remote = remote->address,
                              .scope = remote->scope ? remote->scope : socket->path.scope};
    return net_path_resolve(net, path);
}

#endif
