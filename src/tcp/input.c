/* Checks an arriving segment or ICMP error, and passes it to its connection or listener. */
#include "tcp/internal.h"

#include <errno.h>

#include "net/early_demux.h"
#include "net/transport_checksum.h"

static inline void take_payload(struct tcp *tcp, struct packet *packet, size_t offset,
                                struct segment *segment)
{
    chain_trim_front(tcp->pool, &packet->chain, offset);
    segment->data = &packet->chain;
    segment->length = (uint32_t)packet->chain.length;
    segment->wire_size =
        packet->segment_size ? MIN(packet->segment_size, segment->length) : segment->length;
}

/* Leaves only the payload in the packet. If it returns false, it has counted the drop. */
static bool read_segment(struct tcp *tcp, struct packet *packet, struct segment *segment)
{
    uint8_t bytes[TCP_HEADER_MAX];
    size_t size = 0;
    if (chain_peek(&packet->chain, 0, bytes, TCP_HEADER_SIZE))
        size = tcp_claimed_size(bytes);
    if (size < TCP_HEADER_SIZE || segment->ip_info->non_unicast ||
        !chain_peek(&packet->chain, TCP_HEADER_SIZE, bytes + TCP_HEADER_SIZE,
                    size - TCP_HEADER_SIZE)) {
        tcp_count_drop(tcp, DROP_BAD_TCP);
        return false;
    }
    if (packet->checksum == CHECKSUM_COMPLETE &&
        !transport_checksum_is_valid(tcp->pool, segment->ip_info, &packet->chain, bytes, size)) {
        tcp_count_drop(tcp, DROP_BAD_CHECKSUM);
        return false;
    }
    if (!tcp_header_parse(bytes, size, &segment->header) || !segment->header.source_port) {
        tcp_count_drop(tcp, DROP_BAD_TCP);
        return false;
    }
    take_payload(tcp, packet, size, segment);
    return true;
}

/* IP_MINTTL. If it returns true, it has counted the drop. */
static bool is_from_too_far(const struct connection *connection, const struct ip_address *remote,
                            uint8_t hop_limit)
{
    if (hop_limit >= RARE_OPTION(connection, min_hop_limit[!ip_is_v4(remote)]))
        return false;
    tcp_count_drop(connection->tcp, DROP_HOP_LIMIT);
    return true;
}

static bool is_filtered(const struct connection *connection, const struct ip_info *ip_info)
{
    return connection->extension &&
           is_from_too_far(connection, &ip_info->source, ip_info_params(ip_info).hop_limit);
}

void tcp_input_without_socket(struct tcp *tcp, const struct segment *segment)
{
    uint32_t sequence = 0;
    const struct ip_info *ip_info = segment->ip_info;
    const struct endpoint local = {ip_info->destination, segment->header.destination_port,
                                   ip_info->scope};
    const struct endpoint remote = {ip_info->source, segment->header.source_port, ip_info->scope};
    const struct sheaf_socket *bound =
        ip_info->nonlocal ? NULL : bind_table_find(&tcp->bind_table, &local, &remote);
    struct connection *listener = local.port ? tcp->interceptor : NULL;
    if (bound && connection_of(bound)->state == STATE_LISTEN)
        listener = connection_of(bound);
    if (listener && is_filtered(listener, ip_info))
        return;
    const enum time_wait_verdict verdict =
        tcp_time_wait_input(tcp, segment, listener != NULL, &sequence);
    if (verdict == TIME_WAIT_HANDLED)
        return;
    if (listener) {
        tcp_listener_input(listener, segment, verdict == TIME_WAIT_REOPENED ? &sequence : NULL);
        return;
    }
    tcp_count_drop(tcp, DROP_NO_SOCKET);
    tcp_send_reset_reply(tcp, segment);
}

static void dispatch(struct connection *connection, struct segment *segment)
{
    count_segments(&connection->segments_in, segment->length, segment->wire_size);
    if (connection->state == STATE_SYN_HELD)
        tcp_syn_held_input(connection, segment);
    else if (connection->state == STATE_SYN_SENT)
        tcp_syn_sent_input(connection, segment);
    else if (connection->owner == OWNER_SYN_QUEUE)
        tcp_half_open_input(connection, segment);
    else
        tcp_connection_input(connection, segment);
}

void tcp_input(void *context, const struct ip_info *ip_info, struct packet *packet)
{
    struct tcp *tcp = context;
    struct segment segment;
    segment.ip_info = ip_info;
    if (read_segment(tcp, packet, &segment)) {
        const struct tuple tuple = segment_tuple(&segment);
        struct connection *connection = connection_find(tcp, &tuple);
        if (!connection)
            tcp_input_without_socket(tcp, &segment);
        else if (!is_filtered(connection, ip_info))
            dispatch(connection, &segment);
    }
    packet_free(tcp->pool, packet);
}

bool tcp_early_input(struct tcp *tcp, struct interface *interface, const struct link_queue *link,
                     struct packet *packet)
{
    struct ip_header ip;
    struct segment segment;
    uint8_t bytes[TCP_USUAL_SIZE];
    if (packet->checksum == CHECKSUM_COMPLETE)
        return false;
    const size_t offset = net_read_plain_headers(interface, &packet->chain, &ip);
    if (!offset || ip.protocol != PROTOCOL_TCP ||
        offset + sizeof bytes > packet->chain.head->length)
        return false;
    memcpy(bytes, packet->chain.head->data + offset, sizeof bytes);
    if (!tcp_header_parse_usual(bytes, &segment.header) ||
        handshake_flags(&segment.header) != TCP_ACK)
        return false;
    /* A synchronized connection needs no copy of the IP header, since it sends no ICMP error. */
    const struct ip_info ip_info = {.source = ip.source,
                                    .destination = ip.destination,
                                    .interface = interface,
                                    .protocol = PROTOCOL_TCP,
                                    .ecn = ip.ecn};
    segment.ip_info = &ip_info;
    const struct tuple tuple = segment_tuple(&segment);
    struct connection *connection = connection_find(tcp, &tuple);
    if (!connection || !is_synchronized(connection) || connection->extension ||
        !net_path_comes_from(&connection->socket.path, interface, link))
        return false;
    take_payload(tcp, packet, offset + sizeof bytes, &segment);
    count_segments(&connection->segments_in, segment.length, segment.wire_size);
    tcp_connection_input(connection, &segment);
    packet_free(tcp->pool, packet);
    return true;
}

static void keep_soft_error(struct connection *connection, int error)
{
    struct sheaf_socket *socket = &connection->socket;
    connection->soft_error = (int16_t)error;
    if (socket_ip_options(socket, &socket->path.remote)->icmp_errors != ICMP_ERRORS_ALL ||
        !tcp_extend(connection))
        return;
    connection->extension->unreported_error = (int16_t)error;
    socket_notify(socket, SOCKET_SOFT_ERROR);
}

/* RFC 5927: an error must quote data in flight, and never ends an established connection. */
void tcp_icmp_error(void *context, const struct net_error *error)
{
    const struct tuple tuple = {&error->local, &error->remote, load16(error->quoted),
                                load16(error->quoted + 2), error->scope};
    struct connection *connection = connection_find(context, &tuple);
    if (!connection ||
        !within(load32(error->quoted + TCP_SEQUENCE_OFFSET), connection->send.unacknowledged,
                connection->send.next) ||
        is_from_too_far(connection, &error->remote, error->report_params.hop_limit))
        return;
    /* A passive open survives a soft error, since its client may be connected already. */
    const bool is_soft = error->error == -EHOSTUNREACH || error->error == -ENETUNREACH;
    if (error->error == -EMSGSIZE)
        tcp_handle_too_big(connection, error->mtu);
    else if (is_handshaking(connection) && !(is_soft && connection->parent))
        connection_close(connection, error->error);
    else
        keep_soft_error(connection, error->error);
}
