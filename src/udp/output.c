/* Routes and sends datagrams, from a socket or, in transparent mode, without one. */
#include "udp/udp.h"

#include <errno.h>

#include "link/multipoint.h"

#define MEMORY_RETRY (10 * MILLISECOND)
#define PACING_CREDIT MILLISECOND /* makes up for a late wake-up */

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

static inline void emit_header(uint8_t *header, const struct net_path *path,
                               const uint16_t ports[2], size_t length, bool has_checksum)
{
    const uint16_t seed =
        has_checksum ? pseudo_header_sum(&path->local, &path->remote, PROTOCOL_UDP, length) : 0;
    store16(header, ports[0]);
    store16(header + 2, ports[1]);
    store16(header + 4, (uint16_t)length);
    memcpy(header + UDP_CHECKSUM_OFFSET, &seed, sizeof seed);
}

static bool output(struct net *net, struct net_path *path, const uint16_t ports[2],
                   unsigned header_flags, bool has_checksum, struct packet *packet)
{
    struct pool *pool = path->link->pool;
    uint8_t *header = chain_prepend(pool, &packet->chain, UDP_HEADER_SIZE);
    if (!header)
        return false;
    const size_t length = packet->chain.length;
    emit_header(header, path, ports, length, has_checksum);
    packet->checksum = has_checksum ? CHECKSUM_PARTIAL : CHECKSUM_COMPLETE;
    packet->checksum_offset = UDP_CHECKSUM_OFFSET;
    pool->runtime->counters.events[EVENT_BYTES_SENT] += length - UDP_HEADER_SIZE;
    net_output(net, path, PROTOCOL_UDP,
               header_flags | (packet->segment_size ? 0 : NET_MAY_FRAGMENT), packet);
    return true;
}

bool udp_output(struct net *net, struct net_path *path, uint16_t source_port,
                uint16_t destination_port, unsigned header_flags, struct packet *packet)
{
    return output(net, path, (uint16_t[]){source_port, destination_port}, header_flags, true,
                  packet);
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

static unsigned header_flags_of(const struct udp_socket *sender, const struct net_path *path,
                                const struct outgoing_datagram *outgoing)
{
    unsigned flags = socket_header_flags(&sender->socket, path);
    if (outgoing->flags & DATAGRAM_HAS_CLASS)
        flags = (flags & ~net_header_flags(UINT8_MAX, 0)) |
                net_header_flags(outgoing->traffic_class, 0);
    if (outgoing->hop_limit)
        flags =
            (flags & ~net_header_flags(0, UINT8_MAX)) | net_header_flags(0, outgoing->hop_limit);
    return flags;
}

/* Writes a small datagram straight into the link's memory. Returns false if it needs a packet. */
static bool send_in_place(const struct udp *udp, struct net_path *path, const uint16_t ports[2],
                          unsigned header_flags, const struct sheaf_span *data)
{
    const size_t length = UDP_HEADER_SIZE + data->length;
    uint8_t *header = net_output_in_place(udp->net, path, PROTOCOL_UDP, header_flags, length);
    if (!header)
        return false;
    emit_header(header, path, ports, length, true);
    copy_payload(udp->cq->pool, COPY_SEND, header + UDP_HEADER_SIZE, data->data, data->length);
    udp->cq->pool->runtime->counters.events[EVENT_BYTES_SENT] += data->length;
    return true;
}

/* Returns false without memory, if nothing was sent. Segments after the first may be lost. */
static bool copy_and_send(struct udp_socket *sender, struct net_path *path,
                          const struct outgoing_datagram *outgoing, uint16_t remote_port)
{
    struct pool *pool = sender->udp->cq->pool;
    const uint16_t ports[] = {
        outgoing->source_port ? outgoing->source_port : sender->socket.local_port, remote_port};
    const unsigned flags = header_flags_of(sender, path, outgoing);
    const bool has_checksum = !socket_ip_options(&sender->socket, &path->remote)->no_checksum;
    const bool is_stamped = outgoing->flags & (DATAGRAM_STAMP_SCHEDULED | DATAGRAM_STAMP_SENT);
    const size_t size = outgoing->segment_size;
    if (outgoing->span_count == 1 && outgoing->spans->length && has_checksum && !is_stamped &&
        !size && send_in_place(sender->udp, path, ports, flags, outgoing->spans))
        return true;
    struct packet *packet = packet_new(pool);
    if (!packet)
        return false;
    bool whole = true;
    for (const struct sheaf_span *span = outgoing->spans;
         whole && span < outgoing->spans + outgoing->span_count; span++)
        whole = chain_write(pool, &packet->chain, path->link->region, COPY_SEND, span->data,
                            span->length) == span->length;
    if (whole && is_stamped)
        udp_report_sending(sender, path, remote_port, outgoing, &packet->chain);
    bool sent_some = false;
    while (whole && size && packet->chain.length > size) {
        struct cursor start = chain_start(&packet->chain);
        struct packet *segment = packet_new(pool);
        whole = segment && chain_share(pool, &segment->chain, &start, size) &&
                output(sender->udp->net, path, ports, flags, has_checksum, segment);
        if (!whole)
            packet_drop(pool, segment, DROP_NO_MEMORY);
        sent_some = sent_some || whole;
        chain_trim_front(pool, &packet->chain, size);
    }
    if (whole && output(sender->udp->net, path, ports, flags, has_checksum, packet))
        return true;
    packet_free(pool, packet);
    return sent_some;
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

/* The largest packet that the socket's options let it send on this path. */
static uint16_t usable_mtu(const struct udp_socket *sender, const struct net_path *path)
{
    const unsigned flags = socket_ip_options(&sender->socket, &path->remote)->fragmentation;
    const uint16_t mtu = flags & FRAGMENTATION_LINK_MTU ? net_path_link_mtu(path) : path->mtu;
    return sender->ipv6_mtu && !ip_is_v4(&path->remote) ? MIN(mtu, sender->ipv6_mtu) : mtu;
}

static int check_size(struct udp_socket *sender, const struct net_path *path, uint16_t port,
                      const struct outgoing_datagram *outgoing, size_t length, uint16_t mtu)
{
    const struct socket_ip_options *options = socket_ip_options(&sender->socket, &path->remote);
    const size_t size = outgoing->segment_size;
    const size_t headers = ip_header_size(&path->remote) + UDP_HEADER_SIZE;
    const size_t longest = UINT16_MAX - (ip_is_v4(&path->remote) ? headers : UDP_HEADER_SIZE);
    const bool may_fragment = !(options->fragmentation & FRAGMENTATION_NEVER) &&
                              !(outgoing->flags & DATAGRAM_NEVER_FRAGMENT);
    if (length > longest || (!size && !may_fragment && headers + length > mtu)) {
        udp_report_too_big(sender, path, port, mtu);
        return -EMSGSIZE;
    }
    if (size && headers + MIN(size, length) > mtu)
        return -EMSGSIZE;
    return size && (length > size * DATAGRAM_SEGMENTS_MAX || options->no_checksum) ? -EINVAL : 0;
}

/* A socket that serves many peers must not wait for one. What the link cannot queue is dropped. */
static bool must_not_wait(const struct udp_socket *sender, const struct link_queue *link)
{
    return !sender->socket.remote_port && link_is_one_of_many(link);
}

/* If it returns false, SHEAF_WRITABLE will say when to try again. */
static bool may_send(struct udp_socket *sender, struct link_queue *link)
{
    struct runtime *runtime = link->pool->runtime;
    if (sender->paced_until > runtime->now) {
        timer_arm(&runtime->timers, &sender->retry, sender->paced_until);
        return false;
    }
    if (link_has_room(link) || must_not_wait(sender, link) ||
        socket_may_overfill(&sender->socket, link))
        return true;
    list_remove(&sender->waiter.node);
    link_wait(link, &sender->waiter);
    return false;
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
    const size_t length = length_of(outgoing);
    struct net_path chosen;
    struct net_path *path = outgoing->source ? &chosen : &sender->last_path;
    int error =
        outgoing->source ? route_from(sender, outgoing, &remote, path) : route(sender, &remote);
    if (error)
        return error;
    const uint16_t mtu = usable_mtu(sender, path);
    if ((outgoing->segment_size || IPV6_HEADER_SIZE + UDP_HEADER_SIZE + length > mtu) &&
        (error = check_size(sender, path, remote.port, outgoing, length, mtu)))
        return error;
    if (!(outgoing->flags & DATAGRAM_IGNORE_ROOM) && !may_send(sender, path->link))
        return -EAGAIN;
    if (must_not_wait(sender, path->link) && !link_has_room(path->link) &&
        memory_is_tight(&runtime->memory)) {
        packet_drop(path->link->pool, NULL, DROP_LINK_FULL);
        return 0;
    }
    /* IP fragments to the MTU that it finds in the path. */
    const uint16_t path_mtu = path->mtu;
    path->mtu = mtu;
    const bool sent = copy_and_send(sender, path, outgoing, remote.port);
    path->mtu = path_mtu;
    if (!sent) {
        timer_arm(&runtime->timers, &sender->retry, runtime->now + MEMORY_RETRY);
        return -EAGAIN;
    }
    if (sender->max_pacing_rate)
        sender->paced_until =
            MAX(sender->paced_until, runtime->now - MIN(runtime->now, PACING_CREDIT)) +
            (ip_header_size(&path->remote) + UDP_HEADER_SIZE + length) * SECOND /
                sender->max_pacing_rate;
    return 0;
}
