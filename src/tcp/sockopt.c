/* Sets and gets the options of a TCP socket, and reports its state like Linux's TCP_INFO. */
#include "tcp/internal.h"

#include <errno.h>

#define BUFFER_MIN (2 * KIB)
#define BUFFER_MAX (1024 * MIB - 64 * KIB) /* the largest scaled window */

/* Each option with its field, the field's type, its range, and whether 0 selects a default. */
#define OPTIONS(X)                                                                              \
    X(SHEAF_NO_DELAY, no_delay, bool, 0, 1, false)                                              \
    X(SHEAF_SEND_BUFFER, send_buffer, uint32_t, BUFFER_MIN, BUFFER_MAX, true)                   \
    X(SHEAF_RECEIVE_BUFFER, receive_buffer, uint32_t, BUFFER_MIN, BUFFER_MAX, true)             \
    X(SHEAF_CONGESTION, congestion, uint8_t, SHEAF_CUBIC, SHEAF_BBR, false)                     \
    X(SHEAF_ECN, ecn, bool, 0, 1, false)                                                        \
    X(SHEAF_MAX_SEGMENT, max_segment, uint16_t, SEGMENT_MIN, UINT16_MAX, true)                  \
    X(SHEAF_KEEPALIVE, keepalive, uint64_t, MILLISECOND, DURATION_MAX, true)                    \
    X(SHEAF_KEEPALIVE_INTERVAL, keepalive_interval, uint64_t, MILLISECOND, DURATION_MAX, false) \
    X(SHEAF_KEEPALIVE_PROBES, keepalive_probes, uint8_t, 1, UINT8_MAX, false)                   \
    X(SHEAF_USER_TIMEOUT, user_timeout, uint64_t, MILLISECOND, DURATION_MAX, true)

#define AS_RANGE(option, field, type, min, max, has_default) [option] = {min, max, has_default},
#define AS_VALUE(option, field, ...) [option] = connection->options.field,
#define AS_STORE(option, field, type, ...)       \
    case option:                                 \
        connection->options.field = (type)value; \
        break;

static const struct option_range {
    uint64_t min;
    uint64_t max;
    bool has_default;
} ranges[] = {OPTIONS(AS_RANGE)};

void tcp_options_changed(struct connection *connection)
{
    if (!is_synchronized(connection))
        return;
    tcp_window_after_read(connection);
    tcp_notify_send_room(connection);
    tcp_schedule(connection);
}

static void apply(struct connection *connection, enum sheaf_option option)
{
    if (option == SHEAF_RECEIVE_BUFFER && connection->options.receive_buffer)
        connection->receive.buffer = connection->options.receive_buffer;
    if (!is_synchronized(connection))
        return;
    if (option == SHEAF_KEEPALIVE)
        tcp_restart_keepalive(connection);
    if (option == SHEAF_USER_TIMEOUT && connection->deadlines[DEADLINE_RETRANSMIT] != NEVER)
        tcp_restart_retransmit(connection);
    tcp_options_changed(connection);
}

int tcp_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value)
{
    struct connection *connection = connection_of(socket);
    if ((size_t)option >= ARRAY_LENGTH(ranges))
        return -ENOPROTOOPT;
    const struct option_range *range = &ranges[option];
    if ((value < range->min || value > range->max) && (value || !range->has_default))
        return -EINVAL;
    if ((option == SHEAF_MAX_SEGMENT || option == SHEAF_ECN) && has_had_peer(connection))
        return -EISCONN;
    if (option == SHEAF_CONGESTION)
        return connection_use_algorithm(connection, (unsigned)value);
    switch (option) {
        OPTIONS(AS_STORE)
    }
    apply(connection, option);
    return 0;
}

int tcp_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value)
{
    const struct connection *connection = connection_of(socket);
    const uint64_t values[] = {OPTIONS(AS_VALUE)};
    if ((size_t)option >= ARRAY_LENGTH(values))
        return -ENOPROTOOPT;
    *value = values[option];
    return 0;
}

void stack_set_peer_local(struct sheaf_socket *socket)
{
    connection_of(socket)->options.peer_is_local = true;
}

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
        .readable = connection->state == STATE_LISTEN ? connection->listener->accept_queue.count
                                                      : receive_queue_length(queue),
        .queued = connection->send_queue.chain.length,
        .unsent = send_queue_unsent(&connection->send_queue),
        .stage = stage_of(connection),
        .error = socket->error,
        .was_connected = connection->was_established,
        .peer_ended = connection->receive.fin_received,
        .reading_shut = queue->shut,
        .writing_shut = connection->send.shut,
        .may_have_mark = connection->receive.has_urgent_mark,
    };
}
