/* Builds each kind of segment and hands it to IP. */
#include "tcp/internal.h"

#define CHALLENGES_PER_SECOND 10 /* for each connection; a shared limit would be a side channel */
#define SACKS_SIZE_MAX 36

/* Takes the packet, which may be NULL. */
static bool send_packet(struct tcp *tcp, struct net_path *path, const struct tcp_header *header,
                        struct packet *packet, unsigned flags)
{
    uint8_t *bytes =
        packet ? chain_prepend(tcp->pool, &packet->chain, tcp_header_size(header)) : NULL;
    if (!bytes) {
        packet_drop(tcp->pool, packet, DROP_NO_MEMORY);
        return false;
    }
    tcp_header_emit(
        header, pseudo_header_sum(&path->local, &path->remote, PROTOCOL_TCP, packet->chain.length),
        bytes);
    packet->checksum = CHECKSUM_PARTIAL;
    packet->checksum_offset = TCP_CHECKSUM_OFFSET;
    net_output(tcp->net, path, PROTOCOL_TCP, flags, packet);
    return true;
}

/*
 * Writes a small segment straight into the link's memory, which costs less than a packet and a
 * second slot do. A posted write is never copied. Returns false if the segment needs a packet.
 */
static ALWAYS_INLINE bool send_in_place(struct connection *connection,
                                        const struct tcp_header *header, struct cursor *from,
                                        uint32_t length, unsigned flags)
{
    struct tcp *tcp = connection->tcp;
    struct net_path *path = &connection->socket.path;
    if (length && (from->buf->store->kind != STORE_CLUSTER ||
                   length > (size_t)(from->buf->data + from->buf->length - from->at)))
        return false;
    const size_t size = tcp_header_size(header);
    uint8_t *bytes = net_output_in_place(tcp->net, path, PROTOCOL_TCP, flags, size + length);
    if (!bytes)
        return false;
    tcp_header_emit(
        header, pseudo_header_sum(&path->local, &path->remote, PROTOCOL_TCP, size + length), bytes);
    if (length) {
        copy_payload(tcp->pool, COPY_INLINE, bytes + size, from->at, length);
        cursor_advance(from, length);
    }
    return true;
}

static bool send_by_reference(struct connection *connection, const struct tcp_header *header,
                              struct cursor *from, uint32_t length, uint16_t segment_size,
                              unsigned flags)
{
    struct tcp *tcp = connection->tcp;
    struct packet *packet = packet_new(tcp->pool);
    if (packet && length && !chain_share(tcp->pool, &packet->chain, from, length)) {
        packet_free(tcp->pool, packet);
        packet = NULL;
    }
    if (packet)
        packet->segment_size = segment_size;
    return send_packet(tcp, &connection->socket.path, header, packet, flags);
}

static inline struct tcp_header ack_header(struct connection *connection, uint32_t sequence)
{
    const struct receiver *receive = &connection->receive;
    /* A zero window stays closed while we would drop data, which makes the sender time out. */
    const bool stays_closed =
        !tcp_receive_window(connection) && !tcp_has_memory_for_data(connection);
    return (struct tcp_header){
        .source_port = connection->socket.local_port,
        .destination_port = connection->socket.remote_port,
        .sequence = sequence,
        .ack = receive->next,
        .flags = receive->ece_pending ? TCP_ACK | TCP_ECE : TCP_ACK,
        .window = stays_closed ? 0 : tcp_select_window(connection),
        .has_timestamps = connection->uses_timestamps,
        .timestamp = tcp_timestamp(connection),
        .timestamp_echo = receive->timestamp,
    };
}

static void mark_ack_sent(struct connection *connection)
{
    connection->receive.acknowledged = connection->receive.next;
    connection->receive.ack_pending = false;
    connection->deadlines[DEADLINE_DELAYED_ACK] = NEVER;
}

/* An out-of-order FIN is SACKed too, since Linux counts a segment only with its last number. */
static size_t add_fin(uint32_t fin, struct sack_block *blocks, size_t count, size_t room)
{
    for (size_t i = 0; i < count; i++) {
        if (blocks[i].end == fin) {
            blocks[i].end++;
            return count;
        }
    }
    if (count < room)
        blocks[count++] = (struct sack_block){fin, fin + 1};
    return count;
}

static void add_sacks(const struct connection *connection, struct tcp_header *header)
{
    const size_t room = TCP_SACK_BLOCKS_MAX - (connection->uses_timestamps ? 1U : 0U);
    size_t count = 0;
    if (tcp_has_dsack(connection))
        header->sacks[count++] = connection->receive.duplicate;
    struct sack_block *blocks = header->sacks + count;
    size_t held = 0;
    if (connection->reassembly)
        held = reassembly_report(connection->reassembly, blocks, room - count);
    if (connection->receive.fin_out_of_order)
        held = add_fin(connection->receive.fin_sequence, blocks, held, room - count);
    header->sack_count = (uint8_t)(count + held);
}

bool tcp_send_data_segment(struct connection *connection, const struct burst *burst,
                           uint32_t length, struct cursor *from)
{
    struct sender *send = &connection->send;
    const uint32_t size = connection->congestion.segment_size;
    const bool is_fresh = !burst->resent && length;
    const size_t offset = burst->start - send->unacknowledged;
    struct tcp_header header = ack_header(connection, burst->start);
    header.flags |= length < burst_length(burst) ? TCP_FIN : 0;
    header.flags |= length && offset + length == connection->send_queue.chain.length ? TCP_PSH : 0;
    header.flags |= is_fresh && send->cwr_pending ? TCP_CWR : 0;
    if (tcp_is_urgent(connection))
        tcp_add_urgent_pointer(connection, &header);
    /* Full segments carry no SACK blocks, so that they all have one size. Pure ACKs carry them. */
    if (connection->reassembly && connection->uses_sack && length + SACKS_SIZE_MAX <= size)
        add_sacks(connection, &header);
    const bool heeds_marks =
        connection->uses_ecn && is_fresh && !connection->congestion.algorithm->has_own_model;
    const unsigned flags = socket_header_flags(&connection->socket, &connection->socket.path) |
                           (heeds_marks ? NET_ECN_CAPABLE : 0);
    const uint16_t segment_size = length > size && !burst->probes_mtu ? (uint16_t)size : 0;
    if ((length > size || !send_in_place(connection, &header, from, length, flags)) &&
        !send_by_reference(connection, &header, from, length, segment_size, flags))
        return false;
    count_segments(&connection->segments_out, length, size);
    send->cwr_pending = send->cwr_pending && !is_fresh;
    mark_ack_sent(connection);
    return true;
}

static bool send_without_data(struct connection *connection, const struct tcp_header *header)
{
    struct tcp *tcp = connection->tcp;
    if (!tcp_resolve_path(connection)) {
        tcp_count_drop(tcp, DROP_NO_ROUTE);
        return true;
    }
    const unsigned flags = socket_header_flags(&connection->socket, &connection->socket.path);
    count_segments(&connection->segments_out, 0, 0);
    return send_in_place(connection, header, NULL, 0, flags) ||
           send_by_reference(connection, header, NULL, 0, 0, flags);
}

void tcp_send_syn(struct connection *connection)
{
    struct sender *send = &connection->send;
    const bool is_answer = connection->state == STATE_SYN_RECEIVED;
    const struct tuple tuple = connection_tuple(connection);
    const uint32_t offered = tcp_receive_window(connection);
    struct tcp_header header = {
        .source_port = connection->socket.local_port,
        .destination_port = connection->socket.remote_port,
        .sequence = send->unacknowledged,
        .ack = connection->receive.next,
        .flags = is_answer ? TCP_SYN | TCP_ACK : TCP_SYN,
        .window = is_answer ? (uint16_t)MIN(offered, UINT16_MAX) : tcp_syn_window(connection),
        .mss = tcp_advertised_mss(&connection->socket.path, &connection->options),
        .has_window_scale = !is_answer || connection->uses_scaling,
        .window_scale = connection->receive.scale,
        .sack_permitted = !is_answer || connection->uses_sack,
        .has_timestamps = !is_answer || connection->uses_timestamps,
        .timestamp = tcp_timestamp(connection),
        .timestamp_echo = connection->receive.timestamp,
    };
    /* Some paths drop a SYN that asks for ECN, so a repeated one does not. */
    if (is_answer && connection->uses_ecn)
        header.flags |= TCP_ECE;
    else if (!is_answer && connection->options.ecn && !send->retries)
        header.flags |= TCP_ECE | TCP_CWR;
    if (!send_without_data(connection, &header)) {
        tcp_retry_output_later(connection);
        return;
    }
    send->syn_pending = false;
    send->resent_syn = send->sent_at != 0;
    if (send->resent_syn)
        return;
    send->sent_at = tcp_now(connection);
    if (is_answer)
        tcp_end_time_wait(connection->tcp, &tuple);
}

/* The peer checks our sequence number against its window, which it may have shrunk. */
static uint32_t acceptable_sequence(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    const uint32_t window_end = send->unacknowledged + send->window;
    if (!is_synchronized(connection))
        return send->next;
    return before(window_end + (1U << send->scale) - 1, send->next) ? window_end : send->next;
}

void tcp_send_ack(struct connection *connection)
{
    struct tcp_header header = ack_header(connection, acceptable_sequence(connection));
    if (tcp_is_urgent(connection))
        tcp_add_urgent_pointer(connection, &header);
    if (connection->uses_sack)
        add_sacks(connection, &header);
    connection->receive.duplicate = (struct sack_block){0};
    connection->receive.ack_pending = false;
    connection->receive.sack_pending = false;
    if (send_without_data(connection, &header))
        mark_ack_sent(connection);
    else
        tcp_set_deadline(connection, DEADLINE_DELAYED_ACK, tcp_now(connection) + RETRY_DELAY);
}

/* A window or keep-alive probe. Its old sequence number forces an ACK, and needs no window. */
void tcp_send_probe(struct connection *connection)
{
    const struct tcp_header header = ack_header(connection, connection->send.unacknowledged - 1);
    send_without_data(connection, &header);
}

static bool may_challenge(struct connection *connection)
{
    struct receiver *receive = &connection->receive;
    if (receive->challenge_second != tcp_second(connection)) {
        receive->challenge_second = tcp_second(connection);
        receive->challenges = 0;
    }
    if (receive->challenges >= CHALLENGES_PER_SECOND)
        return false;
    receive->challenges++;
    tcp_count(connection->tcp, EVENT_TCP_CHALLENGES);
    return true;
}

void tcp_send_challenge_ack(struct connection *connection)
{
    if (may_challenge(connection))
        tcp_send_ack(connection);
}

void tcp_resend_syn_ack(struct connection *connection)
{
    if (!may_challenge(connection))
        return;
    connection->send.syn_pending = true;
    tcp_schedule(connection);
}

void tcp_send_reset(struct connection *connection)
{
    struct tcp_header header = ack_header(connection, acceptable_sequence(connection));
    header.flags = TCP_RST | TCP_ACK;
    header.window = 0;
    send_without_data(connection, &header);
}

bool tcp_reply_path(struct tcp *tcp, const struct ip_info *ip_info, struct net_path *path)
{
    *path = (struct net_path){
        .local = ip_info->destination, .remote = ip_info->source, .scope = ip_info->scope};
    if (net_path_resolve(tcp->net, path) == 0 && !path->non_unicast)
        return true;
    tcp_count_drop(tcp, DROP_NO_ROUTE);
    return false;
}

/* Answers a segment without a connection. `flags` are those of net_output(). */
void tcp_send_reply(struct tcp *tcp, const struct segment *segment, struct tcp_header *header,
                    unsigned flags)
{
    struct net_path path;
    header->source_port = segment->header.destination_port;
    header->destination_port = segment->header.source_port;
    if (tcp_reply_path(tcp, segment->ip_info, &path))
        send_packet(tcp, &path, header, packet_new(tcp->pool), flags);
}

void tcp_send_reset_reply(struct tcp *tcp, const struct segment *segment)
{
    if (segment_has(segment, TCP_RST))
        return;
    struct tcp_header reset = tcp_reset_for(&segment->header, segment->length);
    tcp_send_reply(tcp, segment, &reset, 0);
}
