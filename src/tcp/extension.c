/* Sets the options of api/socket_options.h on a TCP socket. */
#include "tcp/internal.h"

#include <errno.h>

#define LOW_WATER_MAX (BUFFER_TUNED_MAX / 2)
#define SYN_RETRIES_MAX 127U

struct extension *tcp_extend(struct connection *connection)
{
    if (!connection->extension)
        connection->extension =
            memory_allocate(&connection->tcp->runtime->memory, sizeof *connection->extension);
    return connection->extension;
}

static int set_rare_option(struct connection *connection, enum stack_option option, uint64_t value)
{
    if (!value && !connection->extension)
        return 0;
    if (!tcp_extend(connection))
        return -ENOMEM;
    struct rare_options *options = &connection->extension->options;
    switch (option) {
    case STACK_MAX_PACING_RATE:
        options->max_pacing_rate = value;
        connection->send.paced_until = 0;
        break;
    case STACK_MIN_HOP_LIMIT_IPV4:
    case STACK_MIN_HOP_LIMIT_IPV6:
        options->min_hop_limit[option - STACK_MIN_HOP_LIMIT_IPV4] = (uint8_t)MIN(value, UINT8_MAX);
        break;
    case STACK_RECEIVE_LOW_WATER:
        options->receive_low_water = (uint32_t)MIN(value, LOW_WATER_MAX);
        tcp_window_fit_low_water(connection);
        break;
    case STACK_UNSENT_LOW_WATER:
        options->unsent_low_water = (uint32_t)MIN(value, UINT32_MAX);
        break;
    case STACK_WINDOW_CLAMP:
        options->window_clamp = (uint32_t)MIN(value, UINT32_MAX);
        break;
    case STACK_FIN_TIMEOUT:
        options->fin_timeout = value == NEVER ? NEVER : MIN(value, DURATION_MAX);
        break;
    case STACK_LINEAR_TIMEOUTS:
        options->linear_timeouts = value != 0;
        break;
    default:
        options->delayed_ack_max = value;
        break;
    }
    return 0;
}

static void set_quick_ack(struct connection *connection, bool quick)
{
    connection->receive.ping_pong = !quick;
    if (quick && connection->deadlines[DEADLINE_DELAYED_ACK] != NEVER)
        tcp_schedule_ack(connection);
}

int tcp_set_stack_option(struct sheaf_socket *socket, enum stack_option option, uint64_t value)
{
    struct connection *connection = connection_of(socket);
    int error = 0;
    if (option > STACK_URGENT)
        error = -ENOPROTOOPT;
    else if (option == STACK_SYN_RETRIES)
        connection->options.syn_retries = (uint8_t)MIN(value, SYN_RETRIES_MAX);
    else if (option == STACK_DEFER_ACCEPT)
        connection->options.defer_accept_seconds = (uint16_t)MIN(value / SECOND, UINT16_MAX);
    else if (option == STACK_RTO_MIN)
        connection->options.rto_margin = (uint32_t)(value ? MIN(value, UINT32_MAX) : RTO_MARGIN);
    else if (option == STACK_RTO_MAX)
        connection->options.rto_max_milliseconds =
            (uint32_t)MIN(MAX((value ? value : RTO_MAX) / MILLISECOND, 1), UINT32_MAX);
    else if (option == STACK_QUICK_ACK)
        set_quick_ack(connection, value != 0);
    else if (option == STACK_RENO)
        error = connection_use_algorithm(connection, value ? CONGESTION_RENO : SHEAF_CUBIC);
    else if (option == STACK_URGENT)
        connection->options.urgent_mode = MIN(value, URGENT_OUT_OF_BAND) & 0x3;
    else
        error = set_rare_option(connection, option, value);
    if (!error)
        tcp_options_changed(connection);
    return error;
}

int stack_take_soft_error(struct sheaf_socket *socket)
{
    struct extension *extension = connection_of(socket)->extension;
    const int error = extension ? extension->unreported_error : 0;
    if (error)
        extension->unreported_error = 0;
    return error;
}
