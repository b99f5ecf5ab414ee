/* Checks an arriving datagram or ICMP error, and hands it to its socket. */
#include "udp/udp.h"

#include <errno.h>

#include "net/transport_checksum.h"

#define RECEIVE_BUFFER_DEFAULT MIB

static struct udp_socket *find(const struct udp *udp, const struct endpoint *local,
                               const struct ip_address *remote, uint16_t remote_port)
{
    const struct sheaf_socket *socket =
        bind_table_find(&udp->bind_table, local, &(struct endpoint){*remote, remote_port, 0});
    return socket ? udp_socket_of(socket) : NULL;
}

/* Only IPv4 lets a sender leave the checksum out. */
static bool has_right_checksum(const struct pool *pool, const struct ip_info *ip_info,
                               const struct packet *packet, const uint8_t *header)
{
    if (packet->checksum != CHECKSUM_COMPLETE)
        return true;
    if (!load16(header + UDP_CHECKSUM_OFFSET))
        return ip_is_v4(&ip_info->source);
    return transport_checksum_is_valid(pool, ip_info, &packet->chain, header, UDP_HEADER_SIZE);
}

static bool has_room(const struct udp_socket *receiver)
{
    const size_t limit =
        receiver->receive_buffer ? receiver->receive_buffer : RECEIVE_BUFFER_DEFAULT;
    return !receiver->queued_cost || (receiver->queued_cost < limit &&
                                      !memory_is_tight(&receiver->udp->cq->pool->runtime->memory));
}

static void input_without_socket(struct udp *udp, const struct ip_info *ip_info,
                                 const uint8_t *header, struct packet *packet)
{
    struct pool *pool = udp->cq->pool;
    /* A link-local destination is allowed: such a datagram may answer a host that we pose as. */
    if (!udp->transparent || (!ip_info->non_unicast && ip_is_link_local(&ip_info->source)) ||
        !load16(header + 2)) {
        net_send_port_unreachable(udp->net, ip_info, packet);
        return;
    }
    chain_trim_front(pool, &packet->chain, UDP_HEADER_SIZE);
    pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += packet->chain.length;
    udp->transparent->udp(udp->transparent, ip_info, load16(header), load16(header + 2), packet);
}

static struct datagram_info datagram_info_of(const struct ip_info *ip_info, const uint8_t *header)
{
    const struct ip_params params = ip_info_params(ip_info);
    return (struct datagram_info){
        .source = endpoint_export(&ip_info->source, load16(header), ip_info->scope),
        .destination = address_from_ip(ip_info->destination),
        .destination_port = load16(header + 2),
        .link = interface_index(ip_info->interface),
        .hop_limit = params.hop_limit,
        .traffic_class = params.traffic_class,
    };
}

void udp_input(void *context, const struct ip_info *ip_info, struct packet *packet)
{
    struct udp *udp = context;
    struct pool *pool = udp->cq->pool;
    uint8_t header[UDP_HEADER_SIZE];
    const size_t length =
        chain_peek(&packet->chain, 0, header, sizeof header) ? load16(header + 4) : 0;
    if (length < UDP_HEADER_SIZE || length > packet->chain.length || packet->segment_size) {
        packet_drop(pool, packet, DROP_BAD_UDP);
        return;
    }
    chain_truncate(pool, &packet->chain, length);
    if (!has_right_checksum(pool, ip_info, packet, header)) {
        packet_drop(pool, packet, DROP_BAD_CHECKSUM);
        return;
    }
    const struct endpoint local = {ip_info->destination, load16(header + 2), ip_info->scope};
    struct udp_socket *receiver =
        ip_info->nonlocal ? NULL : find(udp, &local, &ip_info->source, load16(header));
    if (!receiver && udp->interceptor && !ip_info->non_unicast && local.port)
        receiver = udp_socket_of(udp->interceptor);
    if (!receiver) {
        input_without_socket(udp, ip_info, header, packet);
        return;
    }
    if (!has_room(receiver)) {
        packet_drop(pool, packet, DROP_UDP_FULL);
        return;
    }
    const struct datagram_info info = datagram_info_of(ip_info, header);
    chain_trim_front(pool, &packet->chain, UDP_HEADER_SIZE);
    if (!udp_enqueue(receiver, &packet->chain, &info)) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return;
    }
    packet_free(pool, packet);
    socket_notify(&receiver->socket, SHEAF_READABLE);
}

/* Only a connected socket is told, since an error names no datagram. */
void udp_icmp_error(void *context, const struct net_error *error)
{
    struct udp *udp = context;
    const struct endpoint local = {error->local, load16(error->quoted), error->scope};
    struct udp_socket *sender = NULL;
    if (net_has_address(udp->net, &error->local))
        sender = find(udp, &local, &error->remote, load16(error->quoted + 2));
    if (!sender && !udp->transparent && !(udp->interceptor && error->error == -EMSGSIZE))
        return;
    if (error->error == -EMSGSIZE) {
        struct net_path path = {
            .local = error->local, .remote = error->remote, .scope = error->scope};
        if (net_path_resolve(udp->net, &path) == 0 && error->mtu < path.mtu)
            net_path_lower_mtu(udp->net, &path, error->mtu);
    } else if (!sender) {
        udp->transparent->udp_error(udp->transparent, error);
    } else if (sender->socket.remote_port) {
        sender->socket.error = (int16_t)error->error;
        socket_notify(&sender->socket, SHEAF_FAILED);
    }
}
