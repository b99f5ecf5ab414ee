/*
 * Processes a segment's ACK field: frees acknowledged data, updates the send window, and runs loss
 * recovery and congestion control. recovery.h describes the steps.
 */
#include "tcp/recovery.h"

/* RFC 5961, section 5. An ACK from before the connection began is not acceptable either. */
static bool is_acceptable(const struct connection *connection, uint32_t ack)
{
    const struct sender *send = &connection->send;
    const uint32_t slack = (uint32_t)MIN(send->largest_window, connection->bytes_acknowledged) +
                           send->fin_acknowledged;
    return within(ack, send->unacknowledged - slack, send->next);
}

/* Returns whether the window changed. */
static bool update_window(struct connection *connection, const struct tcp_header *header)
{
    struct sender *send = &connection->send;
    const uint32_t window = (uint32_t)header->window << send->scale;
    const uint32_t previous = send->window;
    const bool is_newer =
        header->ack != send->unacknowledged || after(header->sequence, send->window_sequence) ||
        (header->sequence == send->window_sequence && (window > previous || !window));
    if (!is_newer)
        return false;
    send->window = window;
    send->window_sequence = header->sequence;
    if (window > send->largest_window) {
        send->largest_window = window;
        tcp_update_segment_size(connection);
    }
    tcp_silly_window_update(connection);
    const bool opened_after_probes = window && !previous && send->backoff;
    if (opened_after_probes)
        send->backoff = 0;
    /*
     * What was resent into the closed window was dropped, unless this ACK covers it. A local peer
     * has also seen all that was sent before: Linux closes its window when it lacks memory for
     * that.
     */
    const bool has_dropped =
        opened_after_probes || (window && !previous && connection->options.peer_is_local);
    if (has_dropped && connection->scoreboard)
        tcp_set_deadline(connection, DEADLINE_RETRANSMIT, tcp_now(connection));
    /* With nothing outstanding, the timer's duration depends on whether the window is closed. */
    else if (opened_after_probes || (!window != !previous && !connection->scoreboard &&
                                     connection->deadlines[DEADLINE_RETRANSMIT] != NEVER))
        tcp_restart_retransmit(connection);
    return window != previous;
}

void tcp_mark_delivered(struct connection *connection, struct ack_info *info,
                        const struct burst *burst, uint32_t end)
{
    info->delivered += end - burst->start;
    if (!info->has_newest || after(burst->sent.order, info->newest.order)) {
        info->has_newest = true;
        info->newest = burst->sent;
        info->newest_is_original = !burst->resent;
    }
    if (burst->probes_mtu)
        tcp_mtu_probe_ended(connection, true);
    tcp_rack_advance(connection, info, burst, end);
}

/* Moves SND.UNA, and frees the data before it. */
static inline void advance_unacknowledged(struct connection *connection, uint32_t ack)
{
    struct sender *send = &connection->send;
    send->fin_acknowledged = send->fin_sent && ack == send->next;
    const uint32_t bytes = ack - send->unacknowledged - send->fin_acknowledged;
    send_queue_drop(connection->tcp->pool, &connection->send_queue, bytes);
    connection->bytes_acknowledged += bytes;
    connection->soft_error = 0;
    send->unacknowledged = ack;
    send->retries = 0;
    send->waiting_since = tcp_now(connection);
    if (before(send->small_end, ack))
        send->small_end = ack;
    net_path_confirm(connection->tcp->net, &connection->socket.path);
}

static void remove_acknowledged(struct connection *connection, struct ack_info *info, uint32_t ack)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct burst *burst = NULL;
    while ((burst = burst_of(scoreboard->bursts.first)) && before(burst->start, ack)) {
        const bool is_whole = !after(burst->end, ack);
        if (burst->state != BURST_SACKED)
            tcp_mark_delivered(connection, info, burst, is_whole ? burst->end : ack);
        if (is_whole)
            scoreboard_remove(scoreboard, burst);
        else
            scoreboard_trim(scoreboard, burst, ack);
    }
    info->advanced = ack - connection->send.unacknowledged;
    advance_unacknowledged(connection, ack);
    if (burst)
        burst->mark = chain_start(&connection->send_queue.chain);
}

/* Follows Karn's algorithm, or else uses the coarse timestamp. Returns a precise RTT or 0. */
static uint64_t measure(struct connection *connection, const struct ack_info *info)
{
    if (info->has_newest && info->newest_is_original) {
        const uint64_t rtt = MAX(tcp_now(connection) - info->newest.at, 1);
        tcp_update_rtt(connection, rtt, true);
        return rtt;
    }
    if (info->advanced)
        tcp_update_rtt_from_timestamp(connection, &info->segment->header);
    return 0;
}

/* Slow start doubles in each round trip, so the window may run ahead of what was used. */
static bool was_window_used(const struct connection *connection)
{
    const struct congestion *congestion = &connection->congestion;
    const struct sender *send = &connection->send;
    return send->cwnd_limited_now || send->cwnd_limited_last_round ||
           (congestion->cwnd < congestion->ssthresh && congestion->cwnd / 2 < send->peak_flight);
}

static void control_congestion(struct connection *connection, const struct ack_info *info,
                               uint64_t rtt)
{
    struct congestion *congestion = &connection->congestion;
    struct sender *send = &connection->send;
    struct ack_sample sample = {
        .rtt = rtt,
        .smoothed_rtt = connection->rtt.smoothed,
        .delivered = info->delivered,
        .lost = info->lost,
        .in_flight = tcp_in_flight(connection),
        .ca_state = (enum ca_state)connection->scoreboard->ca_state,
    };
    tcp_sample_delivery(connection, info, &sample);
    /* A duplicate ACK does not grow the window (RFC 3042), unless the path is known to reorder. */
    sample.cwnd_limited =
        was_window_used(connection) && (info->advanced || connection->reordering.seen);
    if (sample.starts_round) {
        send->cwnd_limited_last_round = send->cwnd_limited_now;
        send->cwnd_limited_now = false;
        send->peak_flight = send->round_flight;
        send->round_flight = 0;
    }
    congestion->algorithm->acknowledged(congestion, connection->tcp->runtime, &sample);
}

static void end_flight(struct connection *connection)
{
    connection_free_scoreboard(connection);
    connection->deadlines[DEADLINE_RETRANSMIT] = NEVER;
    connection->deadlines[DEADLINE_RACK_TLP] = NEVER;
}

static void set_timers(struct connection *connection, const struct ack_info *info)
{
    if (!connection->scoreboard->burst_count) {
        end_flight(connection);
        return;
    }
    if (info->advanced)
        tcp_restart_retransmit(connection);
    if (info->delivered) {
        connection->scoreboard->probed_tail = false;
        tcp_schedule_loss_probe(connection);
    }
}

static void process_outstanding(struct connection *connection, const struct segment *segment,
                                bool window_changed)
{
    const struct tcp_header *header = &segment->header;
    struct ack_info info = {.segment = segment};
    if (after(header->ack, connection->send.unacknowledged))
        remove_acknowledged(connection, &info, header->ack);
    if (header->sack_count && connection->uses_sack)
        tcp_process_sacks(connection, &info);
    const uint64_t rtt = measure(connection, &info);
    tcp_try_end_recovery(connection, &info);
    if (connection->uses_sack) {
        info.lost = tcp_rack_detect_loss(connection);
    } else {
        const bool is_duplicate = !info.advanced && !segment->length && !window_changed &&
                                  header->window && !segment_has(segment, TCP_FIN);
        info.lost = tcp_newreno_detect_loss(connection, &info, is_duplicate);
    }
    const bool is_marked = connection->uses_ecn && segment_has(segment, TCP_ECE);
    if (is_marked) {
        const uint32_t size = connection->congestion.segment_size;
        tcp_rare_counters(connection)->segments_marked += (info.delivered + size - 1) / size;
    }
    tcp_try_enter_recovery(connection, &info, is_marked);
    if (info.delivered)
        control_congestion(connection, &info, rtt);
    tcp_prr_update(connection, &info);
    set_timers(connection, &info);
    if (info.advanced)
        tcp_notify_send_room(connection);
}

/*
 * Header prediction for requests and replies: the ACK covers the only segment in flight, on a
 * connection that has never been congested and does not use its window. Loss recovery and
 * congestion control could learn nothing from it.
 */
static bool acknowledges_lone_message(const struct connection *connection,
                                      const struct tcp_header *header)
{
    const struct scoreboard *scoreboard = connection->scoreboard;
    const struct congestion *congestion = &connection->congestion;
    const struct burst *burst = burst_of(scoreboard->bursts.first);
    return header->ack == connection->send.next && !header->sack_count &&
           !(header->flags & TCP_ECE) && scoreboard->next_order == 1 &&
           scoreboard->ca_state == CA_OPEN &&
           scoreboard->bytes[BURST_IN_FLIGHT] == burst_length(burst) &&
           burst_length(burst) <= congestion->segment_size && scoreboard->burst_count == 1 &&
           !burst->probes_mtu && burst->sent.app_limited && !connection->retransmits &&
           connection->delivery_rate && congestion->ssthresh == WINDOW_MAX &&
           !congestion->algorithm->has_own_model && !was_window_used(connection);
}

static void finish_lone_message(struct connection *connection)
{
    const struct burst *burst = burst_of(connection->scoreboard->bursts.first);
    tcp_update_rtt(connection, MAX(tcp_now(connection) - burst->sent.at, 1), true);
    connection->send.delivered += burst_length(burst);
    advance_unacknowledged(connection, burst->end);
    end_flight(connection);
    tcp_notify_send_room(connection);
}

/*
 * A peer that answers with a zero window never times out. The exception is an orphan while memory
 * is short, since no application could abort that connection any more (RFC 6429).
 */
static void record_peer_response(struct connection *connection)
{
    struct sender *send = &connection->send;
    connection->receive.last_ack_at = tcp_now(connection);
    if (connection->scoreboard && send->window)
        return;
    send->retries = 0;
    if (!connection->options.user_timeout &&
        (connection->owner != OWNER_ORPHAN_LIST || !tcp_memory_is_short(connection->tcp)))
        send->waiting_since = tcp_now(connection);
}

bool tcp_process_ack(struct connection *connection, const struct segment *segment)
{
    const struct tcp_header *header = &segment->header;
    if (!is_acceptable(connection, header->ack)) {
        tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
        tcp_send_challenge_ack(connection);
        return false;
    }
    if (header->sack_count && connection->uses_sack)
        tcp_process_dsack(connection, header);
    /* A reordered ACK has an old window, but its SACK blocks may be new. */
    const bool is_old = before(header->ack, connection->send.unacknowledged);
    if (is_old && !(header->sack_count && connection->uses_sack))
        return true;
    const bool window_changed = !is_old && update_window(connection, header);
    record_peer_response(connection);
    if (connection->scoreboard && acknowledges_lone_message(connection, header))
        finish_lone_message(connection);
    else if (connection->scoreboard)
        process_outstanding(connection, segment, window_changed);
    if (connection->send.wants_window)
        tcp_notify_peer_window(connection);
    if (tcp_waits_to_send(connection) ||
        (connection->scoreboard && connection->scoreboard->bytes[BURST_LOST]))
        tcp_schedule(connection);
    if (!connection->send.fin_acknowledged)
        return true;
    if (connection->state == STATE_FIN_WAIT_1) {
        connection->state = STATE_FIN_WAIT_2;
        tcp_restart_keepalive(connection);
    } else if (connection->state == STATE_CLOSING || connection->state == STATE_LAST_ACK) {
        tcp_close_after_fins(connection);
    }
    return !is_closed(connection);
}
