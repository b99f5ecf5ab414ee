/* Implements the application's calls on a TCP socket (RFC 9293, sections 3.10.1 to 3.10.5). */
#include "tcp/internal.h"

#include <errno.h>

#include "buf/region.h"

#define KEEPALIVE_INTERVAL (75 * SECOND)
#define KEEPALIVE_PROBES 9

int tcp_open(struct tcp *tcp, struct sheaf_socket **socket)
{
    static const struct tcp_sockopts defaults = {.keepalive_interval = KEEPALIVE_INTERVAL,
                                                 .keepalive_probes = KEEPALIVE_PROBES,
                                                 .rto_margin = RTO_MARGIN,
                                                 .rto_max_milliseconds = RTO_MAX / MILLISECOND};
    if (tcp->stopped)
        return -ECANCELED;
    struct connection *connection = connection_new(tcp, &defaults);
    if (!connection)
        return -ENOMEM;
    connection_set_owner(connection, OWNER_APPLICATION, NULL);
    *socket = &connection->socket;
    return 0;
}

unsigned tcp_events(struct sheaf_socket *socket)
{
    struct connection *connection = connection_of(socket);
    const struct receive_queue *queue = &connection->receive_queue;
    unsigned events = receive_queue_length(queue) || queue->ended ? SHEAF_READABLE : 0;
    if (connection->state == STATE_LISTEN)
        return connection->listener->accept_queue.count ? SHEAF_READABLE : 0;
    if (is_closed(connection))
        return events | (socket->error ? SHEAF_FAILED | SHEAF_WRITABLE : SHEAF_FINISHED);
    if (is_synchronized(connection) && !connection->send.shut) {
        connection->send.wants_room = !tcp_send_room(connection);
        events |= connection->send.wants_room ? 0 : SHEAF_WRITABLE;
    }
    return events;
}

int tcp_bind(struct sheaf_socket *socket, const struct endpoint *local)
{
    struct connection *connection = connection_of(socket);
    if (connection->state != STATE_NEW)
        return -EINVAL;
    const int error = bind_table_add(&connection->tcp->bind_table, socket, local);
    if (!error)
        connection->state = STATE_BOUND;
    return error;
}

static int check_writable(const struct connection *connection)
{
    if (!has_had_peer(connection))
        return -ENOTCONN;
    if (connection->socket.error)
        return connection->socket.error;
    return connection->send.shut ? -EPIPE : 0;
}

int tcp_shutdown(struct sheaf_socket *socket)
{
    struct connection *connection = connection_of(socket);
    const int error = check_writable(connection);
    if (error)
        return error == -EPIPE ? 0 : error;
    connection->send.shut = true;
    connection->send.wrote_last = connection->send_queue.chain.length ||
                                  (connection->bytes_acknowledged &&
                                   connection->send.sent_at >= connection->receive.last_data_at);
    connection->send.wants_room = false;
    connection->send.wants_window = false;
    if (connection->state == STATE_ESTABLISHED)
        connection->state = STATE_FIN_WAIT_1;
    else if (connection->state == STATE_CLOSE_WAIT)
        connection->state = STATE_LAST_ACK;
    tcp_schedule(connection);
    return 0;
}

void tcp_close(struct sheaf_socket *socket, bool reset)
{
    struct connection *connection = connection_of(socket);
    const bool has_unread = receive_queue_length(&connection->receive_queue) > 0;
    const bool has_to_deliver = is_synchronized(connection) ||
                                (is_handshaking(connection) && connection->send_queue.chain.length);
    socket_clear_handler(socket);
    receive_queue_discard(&connection->receive_queue);
    if (has_to_deliver && !reset && !has_unread) {
        tcp_shutdown(socket);
        connection_set_owner(connection, OWNER_ORPHAN_LIST, NULL);
        tcp_restart_keepalive(connection);
    } else {
        connection_abort(connection, -ECONNABORTED);
        connection_set_owner(connection, OWNER_NONE, NULL);
    }
}

/* The data is copied straight into memory that the link can send from, while that has room. */
static struct region *region_for(struct connection *connection, size_t length)
{
    if (!tcp_resolve_path(connection))
        return NULL;
    /* The next peer of a link can read its memory, and must not see this peer's data. */
    const struct link_queue *link = connection->socket.path.link;
    struct region *region = link->device->up && !connection->peer_is_gone ? link->region : NULL;
    return region && region_can_spare(region, length) ? region : NULL;
}

ptrdiff_t tcp_send(struct sheaf_socket *socket, const void *data, size_t length)
{
    struct connection *connection = connection_of(socket);
    struct tcp *tcp = connection->tcp;
    const int error = check_writable(connection);
    if (error || !length)
        return error;
    const size_t room = tcp_send_room(connection);
    const size_t allowed = MIN(MIN(length, room), tcp_memory_for_send(connection));
    const size_t taken = chain_write(tcp->pool, &connection->send_queue.chain,
                                     region_for(connection, allowed), COPY_SEND, data, allowed);
    tcp->runtime->counters.events[EVENT_BYTES_SENT] += taken;
    if (taken < length)
        connection->send.wants_room = true;
    if (taken < MIN(length, room))
        tcp_retry_output_later(connection);
    if (!taken)
        return -EAGAIN;
    tcp_schedule(connection);
    return (ptrdiff_t)taken;
}

int tcp_post_write(struct sheaf_socket *socket, const void *buffer, size_t length,
                   sheaf_completion_handler *handler, void *context)
{
    struct connection *connection = connection_of(socket);
    int error = check_writable(connection);
    if (!error)
        error =
            send_queue_post(socket->cq, &connection->send_queue, buffer, length, handler, context);
    if (error)
        return error;
    socket_wire(socket, buffer, length, false);
    connection->tcp->runtime->counters.events[EVENT_BYTES_SENT] += length;
    tcp_schedule(connection);
    return 0;
}

ptrdiff_t tcp_recv(struct sheaf_socket *socket, void *data, size_t length)
{
    struct connection *connection = connection_of(socket);
    if (!has_had_peer(connection))
        return -ENOTCONN;
    const ptrdiff_t result = receive_queue_read(&connection->receive_queue, data, length);
    if (result > 0)
        tcp_window_after_read(connection);
    return result;
}

int tcp_peek(struct sheaf_socket *socket, struct sheaf_span *spans, size_t count)
{
    const struct connection *connection = connection_of(socket);
    if (!has_had_peer(connection))
        return -ENOTCONN;
    return receive_queue_peek(&connection->receive_queue, spans, count);
}

int tcp_consume(struct sheaf_socket *socket, size_t length)
{
    struct connection *connection = connection_of(socket);
    const int error = receive_queue_consume(&connection->receive_queue, length);
    if (!error && length)
        tcp_window_after_read(connection);
    return error;
}

int tcp_post_read(struct sheaf_socket *socket, void *buffer, size_t length,
                  sheaf_completion_handler *handler, void *context)
{
    struct connection *connection = connection_of(socket);
    const bool had_data = receive_queue_length(&connection->receive_queue) > 0;
    if (!has_had_peer(connection))
        return -ENOTCONN;
    if (connection->tcp->stopped)
        return -ECANCELED;
    const int error =
        receive_queue_post(&connection->receive_queue, buffer, length, handler, context);
    if (!error && had_data)
        tcp_window_after_read(connection);
    return error;
}

int tcp_cancel(struct sheaf_socket *socket, const void *buffer, const void *context)
{
    struct connection *connection = connection_of(socket);
    const size_t queued = connection->send_queue.chain.length;
    int error = receive_queue_cancel(&connection->receive_queue, buffer, context);
    if (error)
        error = send_queue_cancel(socket->cq, &connection->send_queue, buffer, context);
    if (connection->send_queue.chain.length < queued) {
        connection->tcp->runtime->counters.events[EVENT_BYTES_SENT] -=
            queued - connection->send_queue.chain.length;
        tcp_notify_send_room(connection);
        tcp_schedule(connection);
    }
    return error;
}

size_t tcp_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length)
{
    return receive_queue_copy(&connection_of(socket)->receive_queue, offset, to, length);
}

void stack_shut_reading(struct sheaf_socket *socket)
{
    receive_queue_shut(&connection_of(socket)->receive_queue);
}

void tcp_cork(struct sheaf_socket *socket, bool corked)
{
    struct connection *connection = connection_of(socket);
    connection->send.corked = corked;
    if (!corked && is_synchronized(connection))
        tcp_schedule(connection);
}
