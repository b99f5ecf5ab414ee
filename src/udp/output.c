/* Routes and sends datagrams, from a socket or, in transparent mode, without one. */
#include "udp/udp.h"

#include <errno.h>

#define MEMORY_RETRY (10 * MILLISECOND)

size_t stack_udp_gso_limit(const struct net_path *path, size_t length)
{
    const struct link_queue *link = path->link;
    const size_t headers = ip_header_size(&path->remote) + UDP_HEADER_SIZE;
    /* A capture or an impairment would take a GSO packet for one datagram. */
    if (!link->device->caps.udp_gso || link->capture || link->impairment || !length ||
        headers + length > path->mtu)
        return 1;
    const size_t fitting = (link->device->caps.dma.total - ETHERNET_HEADER_SIZE - headers) / length;
    return MAX(1, MIN(fitting, UDP_GSO_SEGMENTS_MAX));
}

bool udp_output(struct net *net, struct net_path *path, uint16_t source_port,
                uint16_t destination_port, unsigned header_flags, struct packet *packet)
{
    struct pool *pool = path->link->pool;
    uint8_t *header = chain_prepend(pool, &packet->chain, UDP_HEADER_SIZE);
    if (!header)
        return false;
    const size_t length = packet->chain.length;
    const uint16_t seed = pseudo_header_sum(&path->local, &path->remote, PROTOCOL_UDP, length);
    store16(header, source_port);
    store16(header + 2, destination_port);
    store16(header + 4, (uint16_t)length);
    memcpy(header + UDP_CHECKSUM_OFFSET, &seed, sizeof seed);
    packet->checksum = CHECKSUM_PARTIAL;
    packet->checksum_offset = UDP_CHECKSUM_OFFSET;
    pool->runtime->counters.events[EVENT_BYTES_SENT] += length - UDP_HEADER_SIZE;
    net_output(net, path, PROTOCOL_UDP,
               header_flags | (packet->segment_size ? 0 : NET_MAY_FRAGMENT), packet);
    return true;
}

/* Binds the socket if need be, and makes `last_path` lead to `remote`. */
static int route(struct udp_socket *sender, const struct endpoint *remote)
{
    struct net_path *path = &sender->last_path;
    int error = sender->socket.local_port ? 0 : udp_bind(&sender->socket, &(struct endpoint){0});
    if (error)
        return error;
    if (path->generation && remote->port && ip_equal(&path->remote, &remote->address) &&
        (!remote->scope || remote->scope == path->scope) &&
        net_path_resolve(sender->udp->net, path) == 0)
        return 0;
    error = socket_route(&sender->socket, sender->udp->net, remote, path);
    if (error)
        *path = (struct net_path){0};
    return error;
}

int udp_connect(struct sheaf_socket *socket, const struct endpoint *remote)
{
    struct udp_socket *sender = udp_socket_of(socket);
    const int error = route(sender, remote);
    if (error)
        return error;
    socket->path = sender->last_path;
    socket->remote_port = remote->port;
    return 0;
}

/* Returns false without memory. */
static bool copy_and_send(struct udp_socket *sender, struct net_path *path,
                          const struct outgoing_datagram *outgoing, uint16_t remote_port)
{
    struct pool *pool = sender->udp->cq->pool;
    struct packet *packet = packet_new(pool);
    if (!packet)
        return false;
    bool whole = true;
    for (const struct sheaf_span *span = outgoing->spans;
         whole && span < outgoing->spans + outgoing->span_count; span++)
        whole = chain_write(pool, &packet->chain, path->link->region, COPY_SEND, span->data,
                            span->length) == span->length;
    const uint16_t local_port =
        outgoing->source_port ? outgoing->source_port : sender->socket.local_port;
    if (whole && udp_output(sender->udp->net, path, local_port, remote_port,
                            socket_header_flags(&sender->socket, path), packet))
        return true;
    packet_free(pool, packet);
    return false;
}

/* For a datagram that names its source. Only the interceptor may name another host's address. */
static int route_from(struct udp_socket *sender, const struct outgoing_datagram *outgoing,
                      const struct endpoint *remote, struct net_path *path)
{
    struct net *net = sender->udp->net;
    *path = (struct net_path){.local = address_to_ip(outgoing->source),
                              .remote = remote->address,
                              .scope = remote->scope};
    if (&sender->socket == sender->udp->interceptor)
        return net_path_resolve(net, path);
    const int error = route(sender, remote);
    if (error)
        return error;
    if ((outgoing->source_port && outgoing->source_port != sender->socket.local_port) ||
        !(ip_is_unspecified(&path->local) || net_has_address(net, &path->local)))
        return -EADDRNOTAVAIL;
    path->scope = sender->last_path.scope;
    return net_path_resolve(net, path);
}

/* It stops counting past the longest datagram, so the sum cannot overflow. */
static size_t length_of(const struct outgoing_datagram *outgoing)
{
    size_t length = 0;
    for (size_t i = 0; i < outgoing->span_count && length <= UINT16_MAX; i++)
        length += MIN(outgoing->spans[i].length, (size_t)UINT16_MAX);
    return length;
}

int udp_send(struct sheaf_socket *socket, const struct outgoing_datagram *outgoing)
{
    struct udp_socket *sender = udp_socket_of(socket);
    struct runtime *runtime = socket->cq->pool->runtime;
    struct endpoint remote = {socket->path.remote, socket->remote_port, socket->path.scope};
    if (outgoing->peer.port)
        remote = endpoint_import(&outgoing->peer);
    if (!remote.port)
        return -EDESTADDRREQ;
    const size_t counted_headers =
        UDP_HEADER_SIZE + (ip_is_v4(&remote.address) ? IPV4_HEADER_SIZE : 0);
    if (length_of(outgoing) > UINT16_MAX - counted_headers)
        return -EMSGSIZE;
    struct net_path chosen;
    struct net_path *path = outgoing->source ? &chosen : &sender->last_path;
    const int error =
        outgoing->source ? route_from(sender, outgoing, &remote, path) : route(sender, &remote);
    if (error)
        return error;
    if (!link_has_room(path->link)) {
        list_remove(&sender->waiter.node);
        link_wait(path->link, &sender->waiter);
        return -EAGAIN;
    }
    if (copy_and_send(sender, path, outgoing, remote.port))
        return 0;
    timer_arm(&runtime->timers, &sender->retry, runtime->now + MEMORY_RETRY);
    return -EAGAIN;
}
