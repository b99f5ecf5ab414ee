/* The ACK field: retires what it covers, moves the window, and feeds congestion control. */
#include "tcp/internal.h"

/* RFC 5961, section 5; and nothing from before the connection began. */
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
    /* What was resent into the closed window was dropped, unless this ACK covers it. */
    if (opened_after_probes && connection->scoreboard)
        tcp_set_deadline(connection, DEADLINE_RETRANSMIT, tcp_now(connection));
    /* With no flight, the timer runs for one time at a closed window and another at an open one. */
    else if (opened_after_probes || (!window != !previous && !connection->scoreboard &&
                                     connection->deadlines[DEADLINE_RETRANSMIT] != NEVER))
        tcp_restart_retransmit(connection);
    return window != previous;
}

void tcp_mark_delivered(struct connection *connection, struct ack_info *report,
                        const struct burst *burst, uint32_t end)
{
    report->delivered += end - burst->start;
    report->covers_resent = report->covers_resent || burst->resent;
    if (!report->has_newest || after(burst->sent.order, report->newest.order)) {
        report->has_newest = true;
        report->newest = burst->sent;
        report->newest_is_original = !burst->resent;
    }
    if (burst->probes_mtu)
        tcp_mtu_probe_ended(connection, true);
    tcp_rack_advance(connection, report, burst, end);
}

static void remove_acknowledged(struct connection *connection, struct ack_info *report,
                                uint32_t ack)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    struct burst *burst = NULL;
    while ((burst = burst_of(scoreboard->bursts.first)) && before(burst->start, ack)) {
        const bool is_whole = !after(burst->end, ack);
        if (burst->state != BURST_SACKED)
            tcp_mark_delivered(connection, report, burst, is_whole ? burst->end : ack);
        if (is_whole)
            scoreboard_remove(scoreboard, burst);
        else
            scoreboard_trim(scoreboard, burst, ack);
    }
    report->advanced = ack - send->unacknowledged;
    send->fin_acknowledged = send->fin_sent && ack == send->next;
    const uint32_t bytes = report->advanced - send->fin_acknowledged;
    send_queue_drop(connection->tcp->pool, &connection->send_queue, bytes);
    if (burst)
        burst->mark = chain_start(&connection->send_queue.chain);
    connection->bytes_acknowledged += bytes;
    connection->soft_error = 0;
    send->unacknowledged = ack;
    send->retries = 0;
    send->waiting_since = tcp_now(connection);
    if (before(send->small_end, ack))
        send->small_end = ack;
    net_path_confirm(connection->tcp->net, &connection->socket.path);
}

/* Karn's rule, or else the coarse timestamp. Returns a precise round trip or 0. */
static uint64_t measure(struct connection *connection, const struct ack_info *report)
{
    if (report->has_newest && report->newest_is_original) {
        const uint64_t rtt = MAX(tcp_now(connection) - report->newest.at, 1);
        tcp_update_rtt(connection, rtt, true);
        return rtt;
    }
    if (report->advanced)
        tcp_update_rtt_from_timestamp(connection, &report->segment->header);
    return 0;
}

/* The delivery rate is taken over the longer of the sending and the acknowledging of the train. */
static void sample_delivery(struct connection *connection, const struct ack_info *report,
                            struct ack_sample *sample)
{
    struct sender *send = &connection->send;
    struct scoreboard *scoreboard = connection->scoreboard;
    const struct sent *newest = &report->newest;
    const uint64_t now = tcp_now(connection);
    send->delivered += report->delivered;
    scoreboard->delivered_at = now;
    if (send->delivered > send->app_limited_until)
        send->app_limited_until = 0;
    if (!report->has_newest)
        return;
    scoreboard->first_sent_at = newest->at;
    sample->app_limited = newest->app_limited;
    sample->starts_round = newest->delivered >= send->round_ends;
    if (sample->starts_round)
        send->round_ends = send->delivered;
    const uint64_t interval = MAX(newest->at - newest->first_sent_at, now - newest->delivered_at);
    if (interval && interval >= connection->rtt.least)
        sample->rate = MIN(send->delivered - newest->delivered, UINT32_MAX) * SECOND / interval;
}

static void control_congestion(struct connection *connection, const struct ack_info *report,
                               uint64_t rtt)
{
    struct congestion *congestion = &connection->congestion;
    struct sender *send = &connection->send;
    struct ack_sample sample = {
        .rtt = rtt,
        .smoothed_rtt = connection->rtt.smoothed,
        .delivered = report->delivered,
        .lost = report->lost,
        .in_flight = tcp_in_flight(connection),
        .phase = (enum ca_state)connection->scoreboard->phase,
    };
    sample_delivery(connection, report, &sample);
    /* Slow start may run ahead of what was used, since it doubles within one round trip. */
    const bool was_used =
        send->cwnd_limited_now || send->cwnd_limited_last_round ||
        (congestion->window < congestion->ssthresh && congestion->window / 2 < send->peak_flight);
    /* A duplicate ACK suggests a loss and earns nothing (RFC 3042), unless the path reorders. */
    sample.cwnd_limited = was_used && (report->advanced || connection->reordering.seen);
    if (sample.starts_round) {
        send->cwnd_limited_last_round = send->cwnd_limited_now;
        send->cwnd_limited_now = false;
        send->peak_flight = send->round_flight;
        send->round_flight = 0;
    }
    congestion->algorithm->acknowledged(congestion, connection->tcp->runtime, &sample);
}

static void set_timers(struct connection *connection, const struct ack_info *report)
{
    if (!connection->scoreboard->burst_count) {
        connection_free_scoreboard(connection);
        connection->deadlines[DEADLINE_RETRANSMIT] = NEVER;
        connection->deadlines[DEADLINE_RACK_TLP] = NEVER;
        return;
    }
    if (report->advanced)
        tcp_restart_retransmit(connection);
    if (report->delivered) {
        connection->scoreboard->probed_tail = false;
        tcp_schedule_loss_probe(connection);
    }
}

static void process_outstanding(struct connection *connection, const struct segment *segment,
                                bool window_changed)
{
    const struct tcp_header *header = &segment->header;
    struct ack_info report = {.segment = segment};
    if (after(header->ack, connection->send.unacknowledged))
        remove_acknowledged(connection, &report, header->ack);
    if (header->sack_count && connection->uses_sack)
        tcp_process_sacks(connection, &report);
    const uint64_t rtt = measure(connection, &report);
    tcp_try_end_recovery(connection, &report);
    if (connection->uses_sack) {
        report.lost = tcp_rack_detect_loss(connection);
    } else {
        const bool is_duplicate = !report.advanced && !segment->length && !window_changed &&
                                  header->window && !segment_has(segment, TCP_FIN);
        report.lost = tcp_newreno_detect_loss(connection, &report, is_duplicate);
    }
    tcp_try_enter_recovery(connection, &report,
                           connection->uses_ecn && segment_has(segment, TCP_ECE));
    if (report.delivered)
        control_congestion(connection, &report, rtt);
    tcp_prr_update(connection, &report);
    set_timers(connection, &report);
    if (report.advanced)
        tcp_notify_send_room(connection);
}

/* Returns whether the connection goes on. */
static bool process_fin_ack(struct connection *connection)
{
    if (connection->state == STATE_FIN_WAIT_1) {
        connection->state = STATE_FIN_WAIT_2;
        tcp_restart_keepalive(connection);
    } else if (connection->state == STATE_CLOSING || connection->state == STATE_LAST_ACK) {
        tcp_close_after_fins(connection);
    }
    return !is_closed(connection);
}

/*
 * A peer that answers with a closed window is waited for without end. Only a lack of memory lets
 * the time run out, for a connection that no application could abort any more (RFC 6429).
 */
static void reset_user_timeout(struct connection *connection)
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
    /* An ACK that was overtaken has an old window, but its SACK blocks may be news. */
    const bool is_old = before(header->ack, connection->send.unacknowledged);
    if (is_old && !(header->sack_count && connection->uses_sack))
        return true;
    const bool window_changed = !is_old && update_window(connection, header);
    reset_user_timeout(connection);
    if (connection->scoreboard)
        process_outstanding(connection, segment, window_changed);
    if (connection->send.wants_window)
        tcp_notify_peer_window(connection);
    if (tcp_waits_to_send(connection) ||
        (connection->scoreboard && connection->scoreboard->bytes[BURST_LOST]))
        tcp_schedule(connection);
    return !connection->send.fin_acknowledged || process_fin_ack(connection);
}
