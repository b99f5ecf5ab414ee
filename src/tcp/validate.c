/*
 * Validates a segment before it is processed: its timestamp (PAWS), its sequence number, and RST
 * and SYN (RFC 5961).
 */
#include "tcp/internal.h"

#include <errno.h>

#define TIMESTAMP_LIFETIME_SECONDS (24 * 24 * 60 * 60)

/* PAWS (RFC 7323). */
static bool has_old_timestamp(const struct connection *connection, const struct segment *segment)
{
    const struct receiver *receive = &connection->receive;
    return connection->uses_timestamps && segment->header.has_timestamps &&
           before(segment->header.timestamp, receive->timestamp) &&
           tcp_second(connection) - receive->timestamp_second < TIMESTAMP_LIFETIME_SECONDS;
}

/* A pure ACK that was merely reordered is harmless, and an answer would look like a duplicate. */
static bool is_overtaken_ack(const struct connection *connection, const struct segment *segment)
{
    const uint64_t age = (connection->receive.timestamp - segment->header.timestamp) * MILLISECOND;
    return !segment->length && !segment_has(segment, TCP_FIN) &&
           segment->header.sequence == connection->receive.next &&
           age <= tcp_retransmit_timeout(connection);
}

/* In the window as the peer knows it, which starts at our latest ACK. */
static bool starts_in_window(const struct connection *connection, const struct segment *segment)
{
    const struct receiver *receive = &connection->receive;
    return segment->header.sequence - receive->acknowledged <
           receive->window_end - receive->acknowledged;
}

/* Looser than RFC 9293 at both edges, so that an ACK still counts when the window is closed. */
static bool is_in_window(const struct connection *connection, const struct segment *segment)
{
    const struct receiver *receive = &connection->receive;
    return within(segment->header.sequence, receive->next, receive->window_end) ||
           (before(segment->header.sequence, receive->next) &&
            within(segment_end(segment), receive->next, receive->next + 2 * UINT16_MAX));
}

/*
 * A peer takes the sequence number of a pure ACK from the last window that it saw, and we may have
 * accepted data past that. If both ends have, each would reject the other's ACKs for ever.
 */
static bool is_late_but_acknowledges_more(const struct connection *connection,
                                          const struct segment *segment)
{
    const struct receiver *receive = &connection->receive;
    const struct sender *send = &connection->send;
    return !segment->length && segment_has(segment, TCP_ACK) && is_synchronized(connection) &&
           within(segment->header.sequence, receive->next - receive->buffer, receive->next) &&
           after(segment->header.ack, send->unacknowledged) &&
           !after(segment->header.ack, send->next);
}

static void reject_segment(struct connection *connection, const struct segment *segment,
                           enum drop_reason reason)
{
    const bool takes_numbers = segment->length || segment_has(segment, TCP_FIN);
    tcp_count_drop(connection->tcp, reason);
    if (!takes_numbers || segment_has(segment, TCP_SYN) || !is_synchronized(connection)) {
        tcp_send_challenge_ack(connection);
        return;
    }
    if (!after(segment_end(segment), connection->receive.next))
        connection->receive.duplicate =
            (struct sack_block){segment->header.sequence, segment_end(segment)};
    tcp_send_ack(connection);
}

static void process_reset(struct connection *connection, const struct segment *segment)
{
    const struct receiver *receive = &connection->receive;
    const uint32_t sequence = segment->header.sequence;
    /* As on Linux, a reset may also leave out the peer's FIN, or follow the data behind a hole. */
    const bool is_exact = sequence == receive->next ||
                          (receive->fin_received && sequence == receive->next - 1) ||
                          (connection->reassembly && connection->uses_sack &&
                           sequence == reassembly_end(connection->reassembly, receive->next));
    if (!is_exact) {
        tcp_count_drop(connection->tcp, DROP_TCP_OUT_OF_WINDOW);
        if (starts_in_window(connection, segment))
            tcp_send_challenge_ack(connection);
    } else {
        connection_close(connection, is_handshaking(connection) ? -ECONNREFUSED : -ECONNRESET);
    }
}

static void process_syn(struct connection *connection, const struct segment *segment)
{
    const bool is_repeated = connection->state == STATE_SYN_RECEIVED &&
                             segment->header.sequence + 1 == connection->receive.next;
    if (is_repeated && segment_has(segment, TCP_ACK)) {
        if (tcp_complete_handshake(connection, segment))
            tcp_schedule_ack(connection);
        return;
    }
    tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
    if (is_repeated) {
        tcp_resend_syn_ack(connection);
    } else if (connection->owner == OWNER_SYN_QUEUE && starts_in_window(connection, segment)) {
        tcp_send_reset_reply(connection->tcp, segment);
        connection_close(connection, -ECONNRESET);
    } else {
        tcp_send_challenge_ack(connection);
    }
}

/* RFC 1122, section 4.2.3.6. While our window is closed, the same segment probes that instead. */
static bool is_keepalive(const struct connection *connection, const struct segment *segment)
{
    const struct receiver *receive = &connection->receive;
    return segment->header.sequence == receive->next - 1 && segment->length <= 1 &&
           !segment_has(segment, TCP_FIN) && receive->acknowledged == receive->next &&
           (receive->fin_received || tcp_receive_window(connection) >> receive->scale) &&
           is_synchronized(connection) && connection->owner == OWNER_APPLICATION;
}

void tcp_connection_input(struct connection *connection, struct segment *segment)
{
    const struct tcp_header *header = &segment->header;
    struct receiver *receive = &connection->receive;
    if (segment_has(segment, TCP_RST)) {
        process_reset(connection, segment);
    } else if (segment_has(segment, TCP_SYN)) {
        process_syn(connection, segment);
    } else if (has_old_timestamp(connection, segment)) {
        if (is_overtaken_ack(connection, segment))
            tcp_count_drop(connection->tcp, DROP_TCP_OLD_TIMESTAMP);
        else
            reject_segment(connection, segment, DROP_TCP_OLD_TIMESTAMP);
    } else if (connection->options.defers_keepalives && is_keepalive(connection, segment)) {
        socket_notify(&connection->socket, SOCKET_KEEPALIVE);
    } else if (!is_in_window(connection, segment)) {
        if (!is_late_but_acknowledges_more(connection, segment) ||
            tcp_process_ack(connection, segment))
            reject_segment(connection, segment, DROP_TCP_OUT_OF_WINDOW);
    } else if (!segment_has(segment, TCP_ACK)) {
        tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
    } else if ((connection->state != STATE_SYN_RECEIVED ||
                tcp_complete_handshake(connection, segment)) &&
               tcp_process_ack(connection, segment)) {
        if (header->has_timestamps && !after(header->sequence, receive->acknowledged)) {
            receive->timestamp = header->timestamp;
            receive->timestamp_second = tcp_second(connection);
        }
        if (segment_has(segment, TCP_URG))
            tcp_process_urgent_pointer(connection, segment);
        tcp_process_data(connection, segment, header->sequence);
    }
}
