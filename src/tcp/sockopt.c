/* Sets and gets the options of a TCP socket. */
#include "tcp/internal.h"

#include <errno.h>

#define BUFFER_MIN (2 * KIB)
#define BUFFER_MAX (1024 * MIB - 64 * KIB) /* the largest scaled window */
#define DURATION_MAX (SECOND * 60 * 60 * 24 * 365)

/* 0 stands for a default wherever it is allowed. */
static bool is_valid(enum sheaf_option option, uint64_t value)
{
    switch (option) {
    case SHEAF_NO_DELAY:
    case SHEAF_ECN:
        return value <= 1;
    case SHEAF_CONGESTION:
        return value == SHEAF_CUBIC || value == SHEAF_BBR;
    case SHEAF_SEND_BUFFER:
    case SHEAF_RECEIVE_BUFFER:
        return !value || (value >= BUFFER_MIN && value <= BUFFER_MAX);
    case SHEAF_MAX_SEGMENT:
        return !value || (value >= SEGMENT_MIN && value <= UINT16_MAX);
    case SHEAF_KEEPALIVE:
    case SHEAF_USER_TIMEOUT:
        return !value || (value >= MILLISECOND && value <= DURATION_MAX);
    case SHEAF_KEEPALIVE_INTERVAL:
        return value >= MILLISECOND && value <= DURATION_MAX;
    case SHEAF_KEEPALIVE_PROBES:
        return value >= 1 && value <= UINT8_MAX;
    }
    return false;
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
    tcp_window_after_read(connection);
    tcp_notify_send_room(connection);
    tcp_schedule(connection);
}

int tcp_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value)
{
    struct connection *connection = connection_of(socket);
    struct tcp_sockopts *options = &connection->options;
    uint64_t current = 0;
    if (tcp_get_option(socket, option, &current))
        return -ENOPROTOOPT;
    if (!is_valid(option, value))
        return -EINVAL;
    if ((option == SHEAF_MAX_SEGMENT || option == SHEAF_ECN) && connection->state > STATE_LISTEN)
        return -EISCONN;
    switch (option) {
    case SHEAF_CONGESTION:
        return connection_use_algorithm(connection, (enum sheaf_congestion)value);
    case SHEAF_NO_DELAY:
        options->no_delay = value != 0;
        break;
    case SHEAF_SEND_BUFFER:
        options->send_buffer = (uint32_t)value;
        break;
    case SHEAF_RECEIVE_BUFFER:
        options->receive_buffer = (uint32_t)value;
        break;
    case SHEAF_ECN:
        options->ecn = value != 0;
        break;
    case SHEAF_MAX_SEGMENT:
        options->max_segment = (uint16_t)value;
        break;
    case SHEAF_KEEPALIVE:
        options->keepalive = value;
        break;
    case SHEAF_KEEPALIVE_INTERVAL:
        options->keepalive_interval = value;
        break;
    case SHEAF_KEEPALIVE_PROBES:
        options->keepalive_probes = (uint8_t)value;
        break;
    case SHEAF_USER_TIMEOUT:
        options->user_timeout = value;
        break;
    }
    apply(connection, option);
    return 0;
}

void stack_set_peer_local(struct sheaf_socket *socket)
{
    connection_of(socket)->options.peer_is_local = true;
}

int tcp_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value)
{
    const struct tcp_sockopts *options = &connection_of(socket)->options;
    const uint64_t values[] = {
        [SHEAF_NO_DELAY] = options->no_delay,
        [SHEAF_SEND_BUFFER] = options->send_buffer,
        [SHEAF_RECEIVE_BUFFER] = options->receive_buffer,
        [SHEAF_CONGESTION] = options->congestion,
        [SHEAF_ECN] = options->ecn,
        [SHEAF_MAX_SEGMENT] = options->max_segment,
        [SHEAF_KEEPALIVE] = options->keepalive,
        [SHEAF_KEEPALIVE_INTERVAL] = options->keepalive_interval,
        [SHEAF_KEEPALIVE_PROBES] = options->keepalive_probes,
        [SHEAF_USER_TIMEOUT] = options->user_timeout,
    };
    if ((size_t)option >= ARRAY_LENGTH(values))
        return -ENOPROTOOPT;
    *value = values[option];
    return 0;
}
