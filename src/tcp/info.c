/* Reports a connection's state and statistics, like Linux's TCP_INFO. */
#include "tcp/internal.h"

void tcp_get_info(const struct sheaf_socket *socket, struct sheaf_tcp_info *info)
{
    static const char *const states[] = {
        [STATE_NEW] = "CLOSED",
        [STATE_BOUND] = "CLOSED",
        [STATE_LISTEN] = "LISTEN",
        [STATE_SYN_HELD] = "SYN-RECEIVED",
        [STATE_SYN_SENT] = "SYN-SENT",
        [STATE_SYN_RECEIVED] = "SYN-RECEIVED",
        [STATE_ESTABLISHED] = "ESTABLISHED",
        [STATE_CLOSE_WAIT] = "CLOSE-WAIT",
        [STATE_FIN_WAIT_1] = "FIN-WAIT-1",
        [STATE_FIN_WAIT_2] = "FIN-WAIT-2",
        [STATE_CLOSING] = "CLOSING",
        [STATE_LAST_ACK] = "LAST-ACK",
        [STATE_TIME_WAIT] = "TIME-WAIT",
        [STATE_CLOSED] = "CLOSED",
    };
    const struct connection *connection = connection_of(socket);
    const struct congestion *congestion = &connection->congestion;
    const uint16_t searched_mtu = connection->mtu_search.works;
    *info = (struct sheaf_tcp_info){
        .state = states[connection->state],
        .rtt = connection->rtt.smoothed,
        .rtt_variance = connection->rtt.variance,
        .min_rtt = connection->rtt.min,
        .retransmit_timeout = tcp_retransmit_timeout(connection),
        .segment_size = congestion->segment_size,
        .path_mtu = searched_mtu ? MIN(searched_mtu, socket->path.mtu) : socket->path.mtu,
        .congestion_window = congestion->cwnd,
        .slow_start_threshold = congestion->ssthresh,
        .send_window = connection->send.window,
        .receive_window = tcp_receive_window(connection),
        .bytes_in_flight = tcp_in_flight(connection),
        .bytes_queued = connection->send_queue.chain.length,
        .pacing_rate = congestion->pacing_rate,
        .bytes_acked = connection->bytes_acknowledged,
        .bytes_received = connection->bytes_received,
        .retransmits = connection->retransmits,
        .timeouts = connection->timeouts,
        .undos = connection->undos,
    };
}

static enum socket_stage stage_of(const struct connection *connection)
{
    if (is_synchronized(connection))
        return STAGE_CONNECTED;
    if (has_had_peer(connection))
        return is_closed(connection) ? STAGE_CLOSED : STAGE_CONNECTING;
    return connection->state == STATE_LISTEN ? STAGE_LISTENING : STAGE_IDLE;
}

struct socket_status tcp_status(const struct sheaf_socket *socket)
{
    const struct connection *connection = connection_of(socket);
    const struct receive_queue *queue = &connection->receive_queue;
    return (struct socket_status){
        .readable = connection->state == STATE_LISTEN ? connection->listener->accept_count
                                                      : receive_queue_length(queue),
        .queued = connection->send_queue.chain.length,
        .unsent = send_queue_unsent(&connection->send_queue),
        .stage = stage_of(connection),
        .error = socket->error,
        .was_connected = connection->was_established,
        .peer_ended = connection->receive.fin_received,
        .reading_shut = queue->shut,
        .writing_shut = connection->send.shut,
    };
}
