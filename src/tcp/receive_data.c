/* Processes a segment's data and FIN, and decides when to acknowledge them. */
#include "tcp/internal.h"

#include <errno.h>

/* The delay for a peer on this machine is so short that the ACK of any small message may wait. */
#define LOCAL_PEER_DELAYED_ACK (500 * MICROSECOND)
#define LOCAL_PEER_MESSAGE_MAX (2 * KIB)

uint64_t tcp_ack_delay(const struct connection *connection)
{
    const uint64_t delay = connection->options.peer_is_local ? LOCAL_PEER_DELAYED_ACK : DELAYED_ACK;
    const uint64_t chosen = RARE_OPTION(connection, delayed_ack_max);
    return chosen ? MIN(chosen, delay) : delay;
}

static void delay_ack(struct connection *connection)
{
    if (connection->deadlines[DEADLINE_DELAYED_ACK] == NEVER)
        tcp_set_deadline(connection, DEADLINE_DELAYED_ACK,
                         tcp_now(connection) + tcp_ack_delay(connection));
}

static void advance_next(struct receiver *receive, uint32_t length)
{
    receive->next += length;
    if (after(receive->next, receive->window_end))
        receive->window_end = receive->next;
}

static void process_fin(struct connection *connection)
{
    struct receiver *receive = &connection->receive;
    advance_next(receive, 1);
    receive->fin_received = true;
    receive->fin_out_of_order = false;
    connection_free_reassembly(connection);
    receive_queue_end(&connection->receive_queue, 0);
    if (tcp_has_dsack(connection))
        tcp_send_ack(connection);
    else if (connection->options.peer_is_local && connection->state == STATE_ESTABLISHED)
        delay_ack(connection);
    else
        tcp_schedule_ack(connection);
    if (connection->state == STATE_ESTABLISHED)
        connection->state = STATE_CLOSE_WAIT;
    else if (connection->state == STATE_FIN_WAIT_1 && connection->send.fin_sent)
        connection->state = STATE_CLOSING;
    else if (connection->state == STATE_FIN_WAIT_1)
        connection->state = STATE_LAST_ACK;
    else
        tcp_close_after_fins(connection);
}

static void deliver(struct connection *connection, struct chain *data, bool push,
                    enum copy_reason reason)
{
    struct receiver *receive = &connection->receive;
    const size_t offered = data->length;
    if (receive->has_urgent_mark)
        tcp_find_urgent_byte(connection, data);
    receive_queue_append(&connection->receive_queue, data, push, reason);
    const uint32_t taken = (uint32_t)(offered - data->length);
    connection->bytes_received += taken;
    receive->last_data_at = tcp_now(connection);
    advance_next(receive, taken);
}

static void receive_in_order(struct connection *connection, struct segment *segment)
{
    struct tcp *tcp = connection->tcp;
    const size_t room = tcp_has_memory_for_data(connection) ? tcp_receive_room(connection) : 0;
    const bool fits = segment->data->length <= room;
    if (!fits)
        chain_truncate(tcp->pool, segment->data, room);
    if (room)
        deliver(connection, segment->data, segment_has(segment, TCP_PSH), COPY_PLACE);
    if (!fits)
        connection->receive.window_end = connection->receive.next;
    if (!fits || segment->data->length)
        tcp_count_drop(tcp, DROP_NO_MEMORY);
    if (!connection->reassembly)
        return;
    struct chain data = {0};
    while (reassembly_take(&tcp->reassembly, connection->reassembly, connection->receive.next,
                           &data, &connection->receive.duplicate))
        deliver(connection, &data, true, COPY_RECEIVE);
    if (!connection->reassembly->ranges.first)
        connection_free_reassembly(connection);
}

static void receive_out_of_order(struct connection *connection, struct segment *segment,
                                 uint32_t sequence)
{
    struct tcp *tcp = connection->tcp;
    struct receiver *receive = &connection->receive;
    /* Clusters are half full at worst, and the constant leaves small windows room for holes. */
    const size_t memory_limit = 2 * (size_t)receive->buffer + 256 * KIB;
    tcp_rare_counters(connection)->segments_out_of_order +=
        (segment->length + segment->wire_size - 1) / segment->wire_size;
    if (!connection->reassembly)
        connection->reassembly = memory_allocate(&tcp->runtime->memory, sizeof(struct reassembly));
    if (!connection->reassembly ||
        !reassembly_insert(&tcp->reassembly, connection->reassembly, sequence, segment->data,
                           memory_limit, &receive->duplicate))
        tcp_count_drop(tcp, DROP_TCP_REASSEMBLY_FULL);
}

static bool can_delay_ack(struct connection *connection, const struct segment *segment)
{
    struct receiver *receive = &connection->receive;
    const uint32_t unacknowledged = receive->next - receive->acknowledged;
    const bool is_short = segment->length < receive->segment_size;
    receive->segment_size = (uint16_t)MAX(receive->segment_size, segment->wire_size);
    if (unacknowledged > receive->segment_size || tcp_receive_window(connection) < unacknowledged ||
        (segment->ip_info->ecn == ECN_CONGESTED && connection->uses_ecn))
        return false;
    if (receive->ping_pong ||
        (connection->options.peer_is_local && unacknowledged <= LOCAL_PEER_MESSAGE_MAX))
        return true;
    /* No reply is expected, and a sender that has paused or is in slow start waits for this ACK. */
    if (is_short || segment_has(segment, TCP_PSH))
        return false;
    if (!receive->quick_acks)
        return true;
    receive->quick_acks--;
    return false;
}

/*
 * For data that is out of order, duplicate or fills a hole. One ACK serves a batch of such segments
 * while its SACK blocks can describe them all. Without SACK the sender counts duplicate ACKs, so
 * each segment needs its own.
 */
static void ack_immediately(struct connection *connection)
{
    struct receiver *receive = &connection->receive;
    const struct reassembly *reassembly = connection->reassembly;
    if (!connection->uses_sack || tcp_has_dsack(connection) ||
        (reassembly && reassembly->unreported >= TCP_SACK_BLOCKS_MAX - 1)) {
        tcp_send_ack(connection);
        return;
    }
    receive->sack_pending = true;
    tcp_schedule_ack(connection);
}

/* Cuts off what is old or past the window. Returns where the rest starts. */
static uint32_t trim(struct connection *connection, struct segment *segment, uint32_t sequence)
{
    struct receiver *receive = &connection->receive;
    struct pool *pool = connection->tcp->pool;
    if (before(sequence, receive->next)) {
        receive->duplicate = (struct sack_block){sequence, receive->next};
        chain_trim_front(pool, segment->data, receive->next - sequence);
        sequence = receive->next;
    }
    const uint32_t limit = receive->fin_received ? receive->next : receive->window_end;
    const uint32_t room = after(limit, sequence) ? limit - sequence : 0;
    if (segment->data->length > room) {
        tcp_count_drop(connection->tcp, DROP_TCP_OUT_OF_WINDOW);
        chain_truncate(pool, segment->data, room);
    }
    return sequence;
}

void tcp_process_data(struct connection *connection, struct segment *segment, uint32_t sequence)
{
    struct receiver *receive = &connection->receive;
    const uint32_t end = sequence + segment->length;
    if (connection->uses_ecn)
        receive->ece_pending = segment->ip_info->ecn == ECN_CONGESTED ||
                               (receive->ece_pending && !segment_has(segment, TCP_CWR));
    if (!segment->length && !segment_has(segment, TCP_FIN))
        return;
    sequence = trim(connection, segment, sequence);
    if (segment->data->length &&
        (connection->owner == OWNER_ORPHAN_LIST ||
         (connection->receive_queue.shut && connection->send.shut))) { /* nobody will read it */
        connection_abort(connection, -ECONNRESET);
        return;
    }
    if (segment_has(segment, TCP_FIN) && !receive->fin_received &&
        within(end, receive->next, receive->window_end)) {
        receive->fin_out_of_order = true;
        receive->fin_sequence = end;
    }
    const bool had_hole = connection->reassembly != NULL;
    if (segment->data->length && sequence == receive->next) {
        receive_in_order(connection, segment);
        tcp_autotune_window(connection, segment);
    } else if (segment->data->length) {
        receive_out_of_order(connection, segment, sequence);
    }
    const bool is_routine =
        segment->length && !had_hole && receive->next == end && !tcp_has_dsack(connection);
    if (receive->fin_out_of_order && receive->fin_sequence == receive->next)
        process_fin(connection);
    else if (is_routine && can_delay_ack(connection, segment))
        delay_ack(connection);
    else if (is_routine)
        tcp_schedule_ack(connection);
    else
        ack_immediately(connection);
}

bool tcp_find_flow(struct tcp *tcp, const struct tcp_flow_key *key, uint16_t scope,
                   struct tcp_flow_state *state)
{
    const struct tuple tuple = {&key->destination, &key->source, key->destination_port,
                                key->source_port, scope};
    const struct connection *connection = connection_find(tcp, &tuple);
    if (!connection || !is_synchronized(connection) || connection->receive.fin_received)
        return false;
    const struct receiver *receive = &connection->receive;
    /* A filter may drop the next segment, and the urgent byte must not land in a posted read. */
    if (connection->extension &&
        (receive->has_urgent_mark ||
         connection->extension->options.min_hop_limit[!ip_is_v4(&key->source)]))
        return false;
    if (connection->reassembly) {
        state->sequence = reassembly_end(connection->reassembly, receive->next);
        state->space_count = 0;
        return connection->uses_sack;
    }
    const uint32_t first_sequence = receive->next - (uint32_t)connection->bytes_received;
    state->layout = (uint64_t)connection->socket.cq->short_completions << 32 | first_sequence;
    state->is_scratch = connection->socket.cq->reads_are_scratch;
    state->sequence = receive->next;
    state->space_count = receive_queue_spaces(&connection->receive_queue,
                                              tcp_receive_window(connection), state->spaces);
    return true;
}
