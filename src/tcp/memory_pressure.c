/*
 * Limits what a connection may queue as its stack's memory fills up. Memory that a stalled
 * connection holds cannot be taken back. So the base limit that every connection gets falls early
 * and far, and only a connection whose data moves gets more.
 */
#include "tcp/internal.h"

#define QUEUE_MIN (4 * KIB)

/* Eighths of the memory limit. */
#define SHRINK_FROM 2
#define SHRINK_UNTIL 4
#define RENEGE_FROM 5 /* and buffers that the application has set shrink too */
#define RESERVE_FROM 7

static size_t left_below(const struct connection *connection, unsigned eighths)
{
    const struct memory *memory = &connection->tcp->runtime->memory;
    const size_t mark = memory->limit / 8 * eighths;
    return mark - MIN(memory_in_use(memory), mark);
}

/* It is at least two segments, because Linux sends into a smaller window only on a timer. */
static size_t buffer_limit(const struct connection *connection, size_t in_use)
{
    const size_t min = MAX(QUEUE_MIN, 2 * (size_t)connection->congestion.segment_size);
    const size_t range = connection->tcp->runtime->memory.limit / 8 * (SHRINK_UNTIL - SHRINK_FROM);
    const size_t base =
        (size_t)((uint64_t)BUFFER_INITIAL * left_below(connection, SHRINK_UNTIL) / range);
    return MAX(min, base) + MIN(in_use, left_below(connection, RESERVE_FROM) / 4);
}

static bool is_under_pressure(const struct connection *connection, bool is_set)
{
    return !left_below(connection, is_set ? RENEGE_FROM : SHRINK_FROM);
}

size_t tcp_receive_buffer_limit(const struct connection *connection)
{
    if (!is_under_pressure(connection, connection->options.receive_buffer))
        return SIZE_MAX;
    return buffer_limit(connection, connection->receive.needed);
}

uint16_t tcp_syn_window(const struct connection *connection)
{
    const size_t max = tcp_receive_buffer_limit(connection);
    const size_t clamp = RARE_OPTION(connection, window_clamp);
    return (uint16_t)MIN(MIN(connection->receive.buffer, max),
                         clamp ? MIN(clamp, UINT16_MAX) : UINT16_MAX);
}

/*
 * Data that fits the peer's window leaves the queue even if its reader stops, unless the peer is
 * short of memory too. For that case, the queue is also limited to a fraction of what was
 * acknowledged.
 */
size_t tcp_send_buffer_limit(const struct connection *connection)
{
    if (!is_under_pressure(connection, connection->options.send_buffer))
        return SIZE_MAX;
    const size_t usable =
        MIN(2 * (size_t)connection->congestion.cwnd + tcp_sacked_bytes(connection),
            connection->send.window);
    return buffer_limit(connection, (size_t)MIN(usable, connection->bytes_acknowledged / 4));
}

/* The window may have been advertised before memory got short. A slowing reader gets some slack. */
size_t tcp_receive_room(const struct connection *connection)
{
    const struct receive_queue *queue = &connection->receive_queue;
    if (left_below(connection, RENEGE_FROM) || queue->read_count)
        return SIZE_MAX;
    const size_t max = buffer_limit(connection, 4 * (size_t)connection->receive.needed);
    return max - MIN(receive_queue_length(queue), max);
}

/* A reader that has read everything gets more, except from the memory that our ACKs need. */
bool tcp_has_memory_for_data(const struct connection *connection)
{
    const struct receive_queue *queue = &connection->receive_queue;
    const struct memory *memory = &connection->tcp->runtime->memory;
    if (!tcp_memory_is_short(connection->tcp) || queue->read_count)
        return true;
    return !receive_queue_length(queue) &&
           memory_in_use(memory) < memory->limit - memory->limit / 32;
}

/*
 * Queued data is freed only by sending it, which takes memory too. So queues stop short of the last
 * eighth, except that an empty one may take a little of its first half.
 */
size_t tcp_memory_for_send(const struct connection *connection)
{
    const struct memory *memory = &connection->tcp->runtime->memory;
    const size_t unused = memory->limit - memory_in_use(memory);
    if (unused > memory->limit / 8 + CLUSTER_MIN)
        return unused - memory->limit / 8;
    return unused > memory->limit / 16 && !connection->send_queue.chain.length ? CLUSTER_MIN : 0;
}
