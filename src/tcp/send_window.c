/* Sizes the send buffer, and decides when the peer's window is too small to use. */
#include "tcp/internal.h"

#define USEFUL_WINDOW (4 * KIB) /* however large a full segment is */

#define LOCAL_RTT_MAX MILLISECOND
#define LOCAL_SEND_BUFFER (2 * MIB)

/* After this many waits in a row have brought nothing, the peer's buffer must have shrunk. */
#define OVERRIDES_MAX 3

/* ---- Silly window avoidance (RFC 9293, section 3.8.6.2.1) ---- */

static bool is_useful(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    const uint32_t segment = MIN(connection->congestion.segment_size, USEFUL_WINDOW);
    return send->window >= MIN(send->largest_window / 2, segment);
}

bool tcp_awaits_larger_window(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    return !send->overridden && send->overrides < OVERRIDES_MAX && !is_useful(connection);
}

void tcp_silly_window_update(struct connection *connection)
{
    if (connection->send.overrides && is_useful(connection))
        connection->send.overrides = 0;
}

void tcp_override_silly_window(struct connection *connection)
{
    struct sender *send = &connection->send;
    if (!tcp_awaits_larger_window(connection))
        return;
    send->overridden = true;
    send->overrides++;
    if (send->wants_window)
        tcp_notify_peer_window(connection);
}

/* ---- The send buffer ---- */

/* Between two stacks of one machine, more than this would only push the data out of the caches. */
static size_t largest_send_buffer(const struct connection *connection)
{
    const size_t largest = tcp_tuned_buffer_max(connection->tcp);
    return connection->rtt.smoothed < LOCAL_RTT_MAX && tcp_uses_big_frames(connection)
               ? MIN(largest, LOCAL_SEND_BUFFER)
               : largest;
}

/* The buffer holds two windows: one in flight or under repair, and the next one ready. */
static size_t send_buffer(const struct connection *connection)
{
    const size_t window = MIN(connection->congestion.cwnd, connection->send.largest_window);
    size_t buffer = connection->options.send_buffer;
    if (!buffer) {
        buffer = MIN(MAX(2 * window + tcp_sacked_bytes(connection), BUFFER_INITIAL),
                     largest_send_buffer(connection));
    }
    const size_t buffer_limit = tcp_send_buffer_limit(connection);
    return MIN(buffer, buffer_limit);
}

size_t tcp_send_room(const struct connection *connection)
{
    const size_t buffer = send_buffer(connection);
    const size_t room = buffer - MIN(connection->send_queue.chain.length, buffer);
    const size_t low_water = RARE_OPTION(connection, unsent_low_water);
    if (!low_water)
        return room;
    /* As on Linux, a write may fill a burst even if that goes past the low-water mark. */
    const size_t unsent = send_queue_unsent(&connection->send_queue);
    const size_t size = MAX(connection->congestion.segment_size, 1);
    if (unsent >= MAX(low_water, size))
        return 0;
    const size_t burst = is_synchronized(connection) ? tcp_burst_size(connection) : size;
    return MIN(room, MAX(low_water, burst) - unsent);
}

static bool has_useful_send_room(const struct connection *connection)
{
    const size_t buffer = send_buffer(connection);
    const size_t low_water = RARE_OPTION(connection, unsent_low_water);
    return buffer - MIN(connection->send_queue.chain.length, buffer) >= buffer / 4 &&
           (!low_water || 2 * send_queue_unsent(&connection->send_queue) < low_water);
}

bool tcp_is_writable(struct sheaf_socket *socket)
{
    struct connection *connection = connection_of(socket);
    if (!has_useful_send_room(connection))
        connection->send.wants_room = true;
    return !connection->send.wants_room;
}

/* It does nothing during the handshake, when the event would mean that it is complete. */
void tcp_notify_send_room(struct connection *connection)
{
    if (connection->send.wants_room && is_synchronized(connection) &&
        has_useful_send_room(connection)) {
        connection->send.wants_room = false;
        socket_notify(&connection->socket, SHEAF_WRITABLE);
    }
}

/* ---- For a proxy that queues only what the peer's window takes ---- */

/* Rounds down to whole bursts or segments, so that no short frame follows each long one. */
static size_t peer_window_room(const struct connection *connection, size_t max)
{
    const size_t window = connection->send.window;
    const size_t queued = connection->send_queue.chain.length;
    if (!queued && tcp_awaits_larger_window(connection))
        return 0;
    const size_t room = MIN(window - MIN(queued, window), max);
    const size_t burst = tcp_burst_size(connection);
    const size_t unit = MAX(room < burst ? connection->congestion.segment_size : burst, 1);
    return room < unit && !queued ? room : room - room % unit;
}

size_t tcp_peer_window_room(struct sheaf_socket *socket, size_t max)
{
    struct connection *connection = connection_of(socket);
    if (!is_synchronized(connection) || connection->send.shut)
        return 0;
    const size_t room = peer_window_room(connection, max);
    connection->send.wants_window = !room;
    if (!room)
        tcp_schedule(connection);
    return room;
}

void tcp_notify_peer_window(struct connection *connection)
{
    if (peer_window_room(connection, SIZE_MAX)) {
        connection->send.wants_window = false;
        socket_notify(&connection->socket, SHEAF_WRITABLE);
    }
}
