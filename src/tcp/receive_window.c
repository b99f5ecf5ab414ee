/* Chooses the receive window to advertise, and autotunes the receive buffer. */
#include "tcp/internal.h"

/* A sender in slow start doubles in each round trip, and our measurement is one behind. */
#define RECEIVE_HEADROOM 4

void tcp_window_init(struct connection *connection)
{
    struct receiver *receive = &connection->receive;
    const size_t fixed = connection->options.receive_buffer;
    const size_t largest = fixed ? fixed : tcp_tuned_buffer_max(connection->tcp);
    receive->buffer = (uint32_t)(fixed ? fixed : MIN(BUFFER_INITIAL, largest));
    receive->scale = 0;
    while (largest >> receive->scale > UINT16_MAX)
        receive->scale++;
    tcp_window_fit_low_water(connection);
}

void tcp_window_fit_low_water(struct connection *connection)
{
    const size_t wanted = 2 * (size_t)RARE_OPTION(connection, receive_low_water);
    if (!connection->options.receive_buffer && wanted > connection->receive.buffer)
        connection->receive.buffer = (uint32_t)MIN(wanted, tcp_tuned_buffer_max(connection->tcp));
}

static uint32_t usable_buffer(const struct connection *connection)
{
    const struct receiver *receive = &connection->receive;
    const size_t buffer_limit = tcp_receive_buffer_limit(connection);
    const size_t clamp = RARE_OPTION(connection, window_clamp);
    const size_t buffer = MIN(clamp ? MIN(clamp, receive->buffer) : receive->buffer, buffer_limit);
    /* The header counts in units of the scale, so a smaller buffer would never open. */
    return (uint32_t)MIN(MAX(buffer, (size_t)2 << receive->scale),
                         (size_t)UINT16_MAX << receive->scale);
}

/* While less than half of the buffer is in use, the window is open or will be. */
bool stack_is_readable(const struct sheaf_socket *socket)
{
    const struct connection *connection = connection_of(socket);
    const size_t queued = receive_queue_length(&connection->receive_queue);
    return queued >= RARE_OPTION(connection, receive_low_water) ||
           queued >= usable_buffer(connection) / 2 || !tcp_has_memory_for_data(connection);
}

/* The window that we could advertise. It grows only in useful steps (RFC 9293, 3.8.6.2.2). */
static uint32_t possible_window(const struct connection *connection)
{
    const struct receiver *receive = &connection->receive;
    const uint32_t buffer = usable_buffer(connection);
    const uint32_t queued = (uint32_t)MIN(receive_queue_length(&connection->receive_queue), buffer);
    const uint32_t offered = tcp_receive_window(connection);
    const uint32_t step = MIN(buffer / 2, connection->congestion.segment_size);
    return buffer - queued >= offered + step && !receive->paused ? buffer - queued : offered;
}

/* Rounding down can seem to retract the edge a little, so we accept up to the unrounded one. */
uint16_t tcp_select_window(struct connection *connection)
{
    struct receiver *receive = &connection->receive;
    const uint32_t window = possible_window(connection);
    receive->window_end = receive->next + window;
    return (uint16_t)MIN(window >> receive->scale, UINT16_MAX);
}

/* Measures the round trip from the receiving side, where there may be no data of ours to time. */
static void measure_receive_rtt(struct connection *connection, const struct tcp_header *header)
{
    struct receiver *receive = &connection->receive;
    if (!connection->uses_timestamps || !header->has_timestamps ||
        header->timestamp_echo == receive->autotune_echo)
        return;
    receive->autotune_echo = header->timestamp_echo;
    const uint32_t ticks = MIN(tcp_timestamp(connection) - header->timestamp_echo, 1000U) + 1;
    if (!receive->rtt_milliseconds || ticks < receive->rtt_milliseconds)
        receive->rtt_milliseconds = ticks;
    else if (ticks > receive->rtt_milliseconds)
        receive->rtt_milliseconds++;
}

/* The buffer grows with what the application reads in a round trip. */
void tcp_autotune_window(struct connection *connection, const struct segment *segment)
{
    struct receiver *receive = &connection->receive;
    measure_receive_rtt(connection, &segment->header);
    const uint64_t echoed = receive->rtt_milliseconds * MILLISECOND;
    const uint64_t rtt = MAX(echoed ? echoed : connection->rtt.smoothed, MILLISECOND);
    const uint64_t elapsed = tcp_now(connection) - receive->autotune_at;
    if (elapsed < rtt)
        return;
    const uint32_t read_until =
        receive->next - (uint32_t)receive_queue_length(&connection->receive_queue);
    const uint64_t read = (uint64_t)(read_until - receive->autotune_sequence) *
                          (rtt / MICROSECOND) / (elapsed / MICROSECOND);
    const uint64_t wanted = MIN(read * RECEIVE_HEADROOM, tcp_tuned_buffer_max(connection->tcp));
    receive->needed = (uint32_t)MAX(wanted, receive->needed / 2);
    if (wanted > receive->buffer && !connection->options.receive_buffer &&
        !tcp_memory_is_short(connection->tcp))
        receive->buffer = (uint32_t)wanted;
    receive->autotune_at = tcp_now(connection);
    receive->autotune_sequence = read_until;
}

void tcp_window_after_read(struct connection *connection)
{
    const struct receiver *receive = &connection->receive;
    if (!is_synchronized(connection) || receive->fin_received)
        return;
    const uint32_t offered = tcp_receive_window(connection);
    const uint32_t possible = possible_window(connection);
    if (possible > offered && possible / 2 >= offered)
        tcp_schedule_ack(connection);
}

void tcp_pause_window(struct sheaf_socket *socket, bool paused)
{
    struct connection *connection = connection_of(socket);
    connection->receive.paused = paused;
    if (paused)
        receive_queue_collapse(&connection->receive_queue);
    tcp_window_after_read(connection);
}

/* Out-of-order data is dropped too. RFC 2018 allows such reneging. */
void tcp_drop_unacknowledged(struct sheaf_socket *socket)
{
    struct connection *connection = connection_of(socket);
    struct receiver *receive = &connection->receive;
    if (!is_synchronized(connection) || receive->fin_received)
        return;
    const size_t queued = receive_queue_length(&connection->receive_queue);
    const uint32_t length = (uint32_t)MIN(receive->next - receive->acknowledged, queued);
    if (!length)
        return;
    receive_queue_truncate(&connection->receive_queue, queued - length);
    connection_free_reassembly(connection);
    connection->bytes_received -= length;
    receive->next -= length;
    receive->window_end = receive->next;
    receive->fin_out_of_order = false;
    tcp_count_drop(connection->tcp, DROP_NO_MEMORY);
    tcp_schedule_ack(connection);
}
