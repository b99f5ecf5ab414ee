/* Opens connections: ephemeral ports, initial sequence numbers, SYN options, both SYN states. */
#include "tcp/internal.h"

#include <errno.h>

#define SEQUENCE_TICK_BITS 6 /* 64 ns: RFC 9293's 4 us would be outrun by any real transfer */
#define DEFAULT_MSS_IPV4 536
#define DEFAULT_MSS_IPV6 1220
#define QUICK_ACKS 16

uint32_t tcp_initial_sequence(const struct tcp *tcp, const struct tuple *tuple)
{
    return (uint32_t)(tuple_hash(tcp, tuple, HASH_SEQUENCE) +
                      (tcp->runtime->now >> SEQUENCE_TICK_BITS));
}

/* The same for every use of a tuple, so that a new connection's timestamps pass an old one's. */
uint32_t tcp_timestamp_offset(const struct tcp *tcp, const struct tuple *tuple)
{
    return (uint32_t)tuple_hash(tcp, tuple, HASH_TIMESTAMP);
}

void tcp_begin_handshake(struct connection *connection, enum tcp_state state, uint32_t sequence)
{
    struct sender *send = &connection->send;
    const struct tuple tuple = connection_tuple(connection);
    connection->state = (uint8_t)state;
    table_insert(&connection->tcp->connections, &connection->socket.entry,
                 (uint32_t)tuple_hash(connection->tcp, &tuple, HASH_TABLE));
    tcp_mark_port_used(connection->tcp, tuple.local_port);
    connection->timestamp_offset = tcp_timestamp_offset(connection->tcp, &tuple);
    send->unacknowledged = sequence;
    send->next = sequence + 1;
    send->small_end = sequence;
    send->syn_pending = true;
    send->waiting_since = tcp_now(connection);
    tcp_window_init(connection);
    tcp_restart_retransmit(connection);
    tcp_schedule(connection);
}

static bool is_tuple_free(struct tcp *tcp, const struct tuple *tuple, uint32_t *sequence)
{
    if (connection_find(tcp, tuple))
        return false;
    *sequence = tcp_initial_sequence(tcp, tuple);
    return tcp_time_wait_allows_reuse(tcp, tuple, sequence);
}

/* RFC 6056's double hash: each destination walks the ports from a secret start of its own. */
static bool choose_port(struct tcp *tcp, const struct link_queue *link, struct tuple *tuple,
                        uint32_t *sequence)
{
    const uint64_t hash = tuple_hash(tcp, tuple, HASH_PORT);
    uint16_t *counter = &tcp->port_counters[(hash >> 32) % PORT_COUNTERS];
    for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
        tuple->local_port = (uint16_t)(EPHEMERAL_FIRST + (hash + (*counter)++) % EPHEMERAL_COUNT);
        const struct endpoint local = {*tuple->local, tuple->local_port, tuple->scope};
        if (!link_has_foreign_port(link, tuple->local_port) &&
            !bind_table_find(&tcp->bind_table, &local, NULL) && is_tuple_free(tcp, tuple, sequence))
            return true;
    }
    return false;
}

/* `port` is 0 for any. */
static int start_connect(struct connection *connection, const struct net_path *path, uint16_t port,
                         uint16_t remote_port)
{
    struct tcp *tcp = connection->tcp;
    struct sheaf_socket *socket = &connection->socket;
    struct tuple tuple = {&path->local, &path->remote, port, remote_port, path->scope};
    uint32_t sequence = 0;
    if (path->non_unicast)
        return -ENETUNREACH;
    if (port && !is_tuple_free(tcp, &tuple, &sequence))
        return -EADDRINUSE;
    if (!port && !choose_port(tcp, path->link, &tuple, &sequence))
        return -EADDRNOTAVAIL;
    if (connection->state == STATE_BOUND)
        table_remove(&tcp->bind_table.table, &socket->entry);
    socket->path = *path;
    socket->local_port = tuple.local_port;
    socket->remote_port = remote_port;
    tcp_begin_handshake(connection, STATE_SYN_SENT, sequence);
    return 0;
}

int tcp_connect(struct sheaf_socket *socket, const struct endpoint *remote)
{
    struct connection *connection = connection_of(socket);
    if (connection->state > STATE_BOUND) {
        if (is_synchronized(connection))
            return -EISCONN;
        return is_handshaking(connection) ? -EALREADY : -EINVAL;
    }
    struct net_path path;
    const int error = socket_route(socket, connection->tcp->net, remote, &path);
    return error ? error : start_connect(connection, &path, socket->local_port, remote->port);
}

int tcp_connect_as(struct sheaf_socket *socket, const struct endpoint *local,
                   const struct endpoint *remote)
{
    struct connection *connection = connection_of(socket);
    struct net_path path = {
        .local = local->address, .remote = remote->address, .scope = remote->scope};
    if (connection->state != STATE_NEW || !remote->port)
        return -EINVAL;
    const int error = net_path_resolve(connection->tcp->net, &path);
    return error ? error : start_connect(connection, &path, local->port, remote->port);
}

void tcp_process_syn(struct connection *connection, const struct tcp_header *syn)
{
    struct receiver *receive = &connection->receive;
    struct sender *send = &connection->send;
    const uint16_t default_mss =
        ip_is_v4(&connection->socket.path.remote) ? DEFAULT_MSS_IPV4 : DEFAULT_MSS_IPV6;
    connection->uses_sack = syn->sack_permitted;
    connection->uses_timestamps = syn->has_timestamps;
    connection->uses_scaling = syn->has_window_scale;
    const unsigned ecn_flags = syn->flags & (TCP_ECE | TCP_CWR);
    connection->uses_ecn = syn->flags & TCP_ACK ? connection->options.ecn && ecn_flags == TCP_ECE
                                                : ecn_flags == (TCP_ECE | TCP_CWR);
    send->peer_mss = syn->mss ? MAX(syn->mss, SEGMENT_MIN) : default_mss;
    send->scale = syn->window_scale;
    send->window = syn->window;
    send->largest_window = syn->window;
    send->window_sequence = syn->sequence;
    if (!connection->uses_scaling)
        receive->scale = 0;
    receive->next = syn->sequence + 1;
    receive->acknowledged = receive->next;
    receive->window_end = receive->next + tcp_syn_window(connection);
    receive->timestamp = syn->timestamp;
    receive->timestamp_second = tcp_second(connection);
    receive->autotune_sequence = receive->next;
    receive->quick_acks = QUICK_ACKS;
}

/* Only the first ACK counts, since TCP_DEFER_ACCEPT waits for a later one. */
static void measure_handshake(struct connection *connection, const struct segment *segment)
{
    const struct sender *send = &connection->send;
    if (connection->rtt.smoothed)
        return;
    /* Karn's algorithm. A SYN cookie has left no time of sending either. */
    if (send->sent_at && !send->resent_syn)
        tcp_update_rtt(connection, tcp_now(connection) - send->sent_at, true);
    else
        tcp_update_rtt_from_timestamp(connection, &segment->header);
}

static void establish(struct connection *connection, const struct segment *segment)
{
    struct congestion *congestion = &connection->congestion;
    struct sender *send = &connection->send;
    const uint64_t now = tcp_now(connection);
    measure_handshake(connection, segment);
    connection->state = send->shut ? STATE_FIN_WAIT_1 : STATE_ESTABLISHED;
    connection->was_established = true;
    connection->soft_error = 0;
    connection->receive.last_ack_at = now;
    connection->receive.autotune_at = now;
    connection->deadlines[DEADLINE_RETRANSMIT] = NEVER;
    send->unacknowledged = segment->header.ack;
    send->syn_pending = false;
    send->sent_at = now;
    tcp_update_segment_size(connection);
    /* RFC 6928: one lost SYN may be chance, but more suggest congestion. */
    congestion->cwnd = (send->retries > 1 ? 1 : INITIAL_SEGMENTS) * congestion->segment_size;
    congestion->ssthresh = WINDOW_MAX;
    congestion->algorithm->start(congestion, connection->tcp->runtime, connection->rtt.smoothed);
    send->backoff = 0;
    send->retries = 0;
    tcp_restart_keepalive(connection);
    socket_notify(&connection->socket, SHEAF_WRITABLE);
    tcp_schedule(connection);
}

void tcp_syn_sent_input(struct connection *connection, struct segment *segment)
{
    const bool has_ack = segment_has(segment, TCP_ACK);
    if (has_ack && segment->header.ack != connection->send.next) {
        tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
        tcp_send_reset_reply(connection->tcp, segment);
    } else if (has_ack && segment_has(segment, TCP_RST)) {
        connection_close(connection, -ECONNREFUSED);
    } else if (segment_has(segment, TCP_RST) || !segment_has(segment, TCP_SYN)) {
        tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
    } else if (has_ack) {
        tcp_process_syn(connection, &segment->header);
        establish(connection, segment);
        tcp_schedule_ack(connection);
        tcp_process_data(connection, segment, segment->header.sequence + 1);
    } else {
        /* A simultaneous open. */
        tcp_process_syn(connection, &segment->header);
        connection->uses_ecn = connection->uses_ecn && connection->options.ecn;
        connection->state = STATE_SYN_RECEIVED;
        connection->send.syn_pending = true;
        tcp_schedule(connection);
    }
}

/*
 * TCP_DEFER_ACCEPT ignores a bare ACK, as on Linux. When the time is up, the SYN-ACK is repeated,
 * and the answer to that opens the connection.
 */
static bool defers_accept(struct connection *connection, const struct segment *segment)
{
    if (segment->length || segment_has(segment, TCP_FIN) || !connection->send.sent_at ||
        tcp_now(connection) >= tcp_deferred_until(connection))
        return false;
    measure_handshake(connection, segment);
    tcp_set_deadline(connection, DEADLINE_RETRANSMIT, tcp_deferred_until(connection));
    return true;
}

bool tcp_complete_handshake(struct connection *connection, const struct segment *segment)
{
    struct connection *parent = connection->parent;
    if (segment->header.ack != connection->send.next) {
        tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
        tcp_send_reset_reply(connection->tcp, segment);
        return false;
    }
    if (parent && (defers_accept(connection, segment) || !tcp_listener_admits(parent)))
        return false;
    if (!segment_has(segment, TCP_SYN)) {
        connection->send.window = (uint32_t)segment->header.window << connection->send.scale;
        connection->send.largest_window =
            MAX(connection->send.largest_window, connection->send.window);
    }
    establish(connection, segment);
    if (parent) {
        connection_set_owner(connection, OWNER_ACCEPT_QUEUE, parent);
        socket_notify(&parent->socket, SHEAF_READABLE);
    }
    return true;
}
