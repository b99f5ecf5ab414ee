/*
 * Implements the urgent pointer as Linux and BSD do: it points just past one urgent byte (RFC
 * 6093). That byte stays in the stream, and an application that wants it out of band skips it.
 */
#include "tcp/internal.h"

#include <errno.h>

int tcp_mark_urgent(struct sheaf_socket *socket)
{
    struct connection *connection = connection_of(socket);
    if (!is_synchronized(connection))
        return 0;
    if (!tcp_extend(connection))
        return -ENOMEM;
    connection->extension->urgent_end =
        connection->bytes_acknowledged + connection->send_queue.chain.length;
    /* The peer learns of it even while its window is closed. */
    tcp_schedule_ack(connection);
    return 0;
}

/* A byte that is too far ahead gets the largest pointer, provided that this names an unsent byte.
 */
void tcp_add_urgent_pointer(const struct connection *connection, struct tcp_header *header)
{
    const struct sender *send = &connection->send;
    const uint64_t end = connection->extension->urgent_end - connection->bytes_acknowledged;
    const uint32_t start = header->sequence - send->unacknowledged;
    if (start >= end || before(header->sequence, send->unacknowledged) ||
        (end - start > UINT16_MAX && !after(header->sequence + UINT16_MAX, send->next)))
        return;
    header->flags |= TCP_URG;
    header->urgent_pointer = (uint16_t)MIN(end - start, UINT16_MAX);
}

static uint64_t bytes_read(const struct connection *connection)
{
    return connection->bytes_received - receive_queue_length(&connection->receive_queue);
}

static bool has_mark(const struct connection *connection)
{
    return connection->receive.has_urgent_mark &&
           connection->extension->urgent_mark >= bytes_read(connection);
}

static void move_mark(struct connection *connection, const struct tcp_header *header)
{
    struct receiver *receive = &connection->receive;
    const uint32_t sequence = header->sequence + MAX(header->urgent_pointer, 1U) - 1;
    const uint64_t mark = connection->bytes_received + (sequence - receive->next);
    if (connection->options.urgent_mode == URGENT_IGNORED || receive->fin_received ||
        before(sequence, receive->next) ||
        (has_mark(connection) && mark <= connection->extension->urgent_mark) ||
        !tcp_extend(connection))
        return;
    struct extension *extension = connection->extension;
    /* An older urgent byte becomes ordinary data, unless it is the very next to be read. */
    if (has_mark(connection) && extension->urgent_mark == bytes_read(connection) &&
        receive_queue_length(&connection->receive_queue) &&
        connection->options.urgent_mode == URGENT_OUT_OF_BAND)
        receive_queue_consume(&connection->receive_queue, 1);
    receive->has_urgent_mark = true;
    extension->urgent_mark = mark;
    extension->urgent_arrived = false;
    extension->urgent_taken = false;
    socket_notify(&connection->socket, SOCKET_URGENT);
}

/* `data` starts at this offset of the stream. Returns whether it has the urgent byte. */
static bool find_byte(struct extension *extension, const struct chain *data, uint64_t start)
{
    const uint64_t offset = extension->urgent_mark - start;
    if (offset >= data->length)
        return false;
    extension->urgent_arrived = chain_peek(data, (size_t)offset, &extension->urgent_byte, 1);
    return true;
}

/* The byte can be had as soon as it arrives, even behind a hole. */
void tcp_process_urgent_pointer(struct connection *connection, const struct segment *segment)
{
    const int32_t ahead = (int32_t)(segment->header.sequence - connection->receive.next);
    move_mark(connection, &segment->header);
    if (has_mark(connection) && find_byte(connection->extension, segment->data,
                                          connection->bytes_received + (uint64_t)ahead))
        socket_notify(&connection->socket, SHEAF_READABLE);
}

void tcp_find_urgent_byte(struct connection *connection, const struct chain *data)
{
    if (find_byte(connection->extension, data, connection->bytes_received))
        receive_queue_interrupt(&connection->receive_queue);
}

bool stack_urgent_mark(struct sheaf_socket *socket, bool take, struct urgent_mark *mark)
{
    struct connection *connection = connection_of(socket);
    struct extension *extension = connection->extension;
    connection->receive.has_urgent_mark = has_mark(connection);
    if (!connection->receive.has_urgent_mark)
        return false;
    *mark = (struct urgent_mark){(size_t)(extension->urgent_mark - bytes_read(connection)),
                                 extension->urgent_arrived, extension->urgent_taken,
                                 extension->urgent_byte};
    extension->urgent_taken = extension->urgent_taken || (take && extension->urgent_arrived);
    return true;
}
