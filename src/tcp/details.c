/* Keeps and reports the statistics that Linux's TCP_INFO has beyond struct sheaf_tcp_info. */
#include "tcp/internal.h"

#define CA_DISORDER 1 /* Linux's state between CA_OPEN and CA_CWR */

struct rare_counters *tcp_rare_counters(struct connection *connection)
{
    struct tcp *tcp = connection->tcp;
    if (!connection->counters && !memory_is_tight(&tcp->runtime->memory))
        connection->counters = memory_allocate(&tcp->runtime->memory, sizeof *connection->counters);
    return connection->counters ? connection->counters : &tcp->lost_counts;
}

/* A period subtracts its start from the sum and adds its end, so it needs no field of its own. */
void tcp_change_limit(struct connection *connection, enum send_limit limit)
{
    const enum send_limit former = connection->send.limit;
    if (limit == former || tcp_rare_counters(connection) != connection->counters)
        return;
    if (former)
        connection->counters->limited_time[former - LIMIT_BUFFER] += tcp_now(connection);
    if (limit)
        connection->counters->limited_time[limit - LIMIT_BUFFER] -= tcp_now(connection);
    connection->send.limit = limit & 0x3;
}

static uint64_t limited_time(const struct connection *connection, enum send_limit limit)
{
    return connection->counters->limited_time[limit - LIMIT_BUFFER] +
           (connection->send.limit == limit ? tcp_now(connection) : 0);
}

static void add_rare_counters(const struct connection *connection, struct tcp_details *details)
{
    const struct rare_counters *counters = connection->counters;
    const uint64_t closed_time = limited_time(connection, LIMIT_CLOSED_WINDOW);
    details->busy_time += closed_time;
    details->window_limited_time = limited_time(connection, LIMIT_WINDOW) + closed_time;
    details->buffer_limited_time = limited_time(connection, LIMIT_BUFFER);
    details->bytes_retransmitted = counters->bytes_retransmitted;
    details->bytes_sent += counters->bytes_retransmitted;
    details->segments_out_of_order = counters->segments_out_of_order;
    details->segments_marked = counters->segments_marked;
    details->dsacks = counters->dsacks;
    details->reorderings = counters->reorderings;
}

static void add_scoreboard(const struct scoreboard *scoreboard, struct tcp_details *details)
{
    details->bytes_sacked = scoreboard->bytes[BURST_SACKED];
    details->bytes_lost = scoreboard->bytes[BURST_LOST];
    if (scoreboard->ca_state == CA_OPEN) {
        details->ca_state = details->bytes_sacked || scoreboard->duplicate_acks ? CA_DISORDER : 0;
        return;
    }
    details->ca_state = (uint8_t)(scoreboard->ca_state + CA_DISORDER);
    LIST_EACH (node, &scoreboard->in_flight) {
        const struct burst *burst = CONTAINER_OF(node, struct burst, queue);
        details->bytes_resent += burst->resent ? burst_length(burst) : 0;
    }
    details->bytes_lost += details->bytes_resent;
}

static void add_negotiated(const struct connection *connection, struct tcp_details *details)
{
    const struct receiver *receive = &connection->receive;
    const uint64_t now = tcp_now(connection);
    details->uses_timestamps = connection->uses_timestamps;
    details->uses_sack = connection->uses_sack;
    details->uses_scaling = connection->uses_scaling;
    details->uses_ecn = connection->uses_ecn;
    details->send_scale = connection->send.scale;
    details->receive_scale = receive->scale;
    details->since_data_sent = now - connection->send.sent_at;
    /* Until data arrives, autotuning's first period dates from the handshake. */
    details->since_data_received =
        now - (connection->bytes_received ? receive->last_data_at : receive->autotune_at);
    details->since_ack_received = now - receive->last_ack_at;
    details->ack_delay = connection->bytes_received ? tcp_ack_delay(connection) : 0;
}

void stack_tcp_details(const struct sheaf_socket *socket, struct tcp_details *details)
{
    const struct connection *connection = connection_of(socket);
    const struct sender *send = &connection->send;
    const bool resends = connection->scoreboard || is_handshaking(connection);
    *details = (struct tcp_details){
        .receive_rtt = connection->receive.rtt_milliseconds * MILLISECOND,
        .last_data_at = connection->receive.last_data_at,
        .busy_time = connection->busy_time + (connection->scoreboard ? tcp_now(connection) : 0),
        .delivery_rate = (uint64_t)connection->delivery_rate * DELIVERY_RATE_UNIT,
        .bytes_delivered = send->delivered,
        .bytes_sent = connection->bytes_acknowledged + connection->send_queue.sent,
        .bytes_outstanding = is_closed(connection) ? 0 : send->next - send->unacknowledged,
        .segments_in = connection->segments_in.all,
        .segments_out = connection->segments_out.all,
        .data_segments_in = connection->segments_in.all - connection->segments_in.empty,
        .data_segments_out = connection->segments_out.all - connection->segments_out.empty,
        .receive_buffer = connection->receive.buffer,
        .backlog = connection->listener ? connection->listener->backlog : 0,
        .receive_mss = connection->receive.segment_size,
        .syn_hop_limit = connection->held_syn.params.hop_limit,
        .syn_traffic_class = connection->held_syn.params.traffic_class,
        .retransmits = resends ? send->retries : 0,
        .probes = resends ? 0 : send->retries,
        .backoff = send->backoff,
        .uses_reno = connection->options.congestion == CONGESTION_RENO,
        .is_app_limited = send->rate_is_app_limited,
        .delays_acks = connection->receive.ping_pong,
    };
    if (connection->was_established)
        add_negotiated(connection, details);
    if (connection->counters)
        add_rare_counters(connection, details);
    if (connection->scoreboard)
        add_scoreboard(connection->scoreboard, details);
    struct net_path path = socket->path;
    if (!has_had_peer(connection) || net_path_resolve(connection->tcp->net, &path) < 0)
        return;
    details->link = interface_index(path.interface);
    details->advertised_mss = (uint16_t)(tcp_advertised_mss(&path, &connection->options) -
                                         (details->uses_timestamps ? TCP_TIMESTAMPS_SIZE : 0));
}
