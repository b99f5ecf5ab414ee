/* The ACK field: retires what it covers, moves the window, and feeds congestion control. */
#include "tcp/steps.h"

/* RFC 5961, section 5; and nothing from before the connection began. */
static bool is_plausible(const struct connection *connection, uint32_t ack)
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
    tcp_note_new_window(connection);
    const bool opened_after_probes = window && !previous && send->backoff;
    if (opened_after_probes)
        send->backoff = 0;
    /* What was resent into the closed window was dropped, unless this ACK covers it. */
    if (opened_after_probes && connection->flight)
        tcp_set_deadline(connection, DEADLINE_RETRANSMIT, tcp_now(connection));
    /* With no flight, the timer runs for one time at a closed window and another at an open one. */
    else if (opened_after_probes || (!window != !previous && !connection->flight &&
                                     connection->deadlines[DEADLINE_RETRANSMIT] != NEVER))
        tcp_restart_retransmit(connection);
    return window != previous;
}

void tcp_note_delivery(struct connection *connection, struct ack_report *report,
                       const struct burst *burst, uint32_t end)
{
    report->delivered += end - burst->start;
    report->covers_resent = report->covers_resent || burst->resent;
    if (!report->has_newest || after(burst->departure.order, report->newest.order)) {
        report->has_newest = true;
        report->newest = burst->departure;
        report->newest_is_original = !burst->resent;
    }
    if (burst->probes_mtu)
        tcp_mtu_probe_ended(connection, true);
    tcp_rack_note(connection, report, burst, end);
}

static void retire(struct connection *connection, struct ack_report *report, uint32_t ack)
{
    struct flight *flight = connection->flight;
    struct sender *send = &connection->send;
    struct burst *burst = NULL;
    while ((burst = burst_of(flight->bursts.first)) && before(burst->start, ack)) {
        const bool is_whole = !after(burst->end, ack);
        if (burst->fate != FATE_SACKED)
            tcp_note_delivery(connection, report, burst, is_whole ? burst->end : ack);
        if (is_whole)
            flight_remove(flight, burst);
        else
            flight_trim(flight, burst, ack);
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
static uint64_t measure(struct connection *connection, const struct ack_report *report)
{
    if (report->has_newest && report->newest_is_original) {
        const uint64_t rtt = MAX(tcp_now(connection) - report->newest.at, 1);
        tcp_measure_rtt(connection, rtt, true);
        return rtt;
    }
    if (report->advanced)
        tcp_measure_echo(connection, &report->segment->header);
    return 0;
}

/* The delivery rate is taken over the longer of the sending and the acknowledging of the train. */
static void sample_delivery(struct connection *connection, const struct ack_report *report,
                            struct ack_sample *sample)
{
    struct sender *send = &connection->send;
    struct flight *flight = connection->flight;
    const struct departure *newest = &report->newest;
    const uint64_t now = tcp_now(connection);
    send->delivered += report->delivered;
    flight->delivered_at = now;
    if (send->delivered > send->app_limited_until)
        send->app_limited_until = 0;
    if (!report->has_newest)
        return;
    flight->train_at = newest->at;
    sample->app_limited = newest->app_limited;
    sample->starts_round = newest->delivered >= send->round_ends;
    if (sample->starts_round)
        send->round_ends = send->delivered;
    const uint64_t interval = MAX(newest->at - newest->train_at, now - newest->delivered_at);
    if (interval && interval >= connection->rtt.least)
        sample->rate = MIN(send->delivered - newest->delivered, UINT32_MAX) * SECOND / interval;
}

static void control_congestion(struct connection *connection, const struct ack_report *report,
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
        .phase = (enum recovery_phase)connection->flight->phase,
    };
    sample_delivery(connection, report, &sample);
    /* Slow start may run ahead of what was used, since it doubles within one round trip. */
    const bool was_used =
        send->filled_window || send->filled_last_window ||
        (congestion->window < congestion->threshold && congestion->window / 2 < send->peak_flight);
    /* A duplicate ACK suggests a loss and earns nothing (RFC 3042), unless the path reorders. */
    sample.window_limited = was_used && (report->advanced || connection->reordering.seen);
    if (sample.starts_round) {
        send->filled_last_window = send->filled_window;
        send->filled_window = false;
        send->peak_flight = send->round_flight;
        send->round_flight = 0;
    }
    congestion->algorithm->acknowledged(congestion, connection->tcp->runtime, &sample);
}

static void set_timers(struct connection *connection, const struct ack_report *report)
{
    if (!connection->flight->burst_count) {
        connection_drop_flight(connection);
        connection->deadlines[DEADLINE_RETRANSMIT] = NEVER;
        connection->deadlines[DEADLINE_EARLY] = NEVER;
        return;
    }
    if (report->advanced)
        tcp_restart_retransmit(connection);
    if (report->delivered) {
        connection->flight->probed_tail = false;
        tcp_plan_tail_probe(connection);
    }
}

static void review_flight(struct connection *connection, const struct segment *segment,
                          bool window_changed)
{
    const struct tcp_header *header = &segment->header;
    struct ack_report report = {.segment = segment};
    if (after(header->ack, connection->send.unacknowledged))
        retire(connection, &report, header->ack);
    if (header->sack_count && connection->uses_sack)
        tcp_take_sacks(connection, &report);
    const uint64_t rtt = measure(connection, &report);
    tcp_review_recovery(connection, &report);
    if (connection->uses_sack) {
        report.lost = tcp_rack_detect(connection);
    } else {
        const bool is_duplicate = !report.advanced && !segment->length && !window_changed &&
                                  header->window && !segment_has(segment, TCP_FIN);
        report.lost = tcp_reno_detect(connection, &report, is_duplicate);
    }
    tcp_react(connection, &report, connection->uses_ecn && segment_has(segment, TCP_ECE));
    if (report.delivered)
        control_congestion(connection, &report, rtt);
    tcp_reduce_proportionally(connection, &report);
    set_timers(connection, &report);
    if (report.advanced)
        tcp_offer_send_room(connection);
}

/* Returns whether the connection goes on. */
static bool follow_fin(struct connection *connection)
{
    if (connection->state == STATE_FIN_WAIT_1) {
        connection->state = STATE_FIN_WAIT_2;
        tcp_plan_idle(connection);
    } else if (connection->state == STATE_CLOSING || connection->state == STATE_LAST_ACK) {
        tcp_finish_in_order(connection);
    }
    return !is_over(connection);
}

/*
 * A peer that answers with a closed window is waited for without end. Only a lack of memory lets
 * the time run out, for a connection that no application could abort any more (RFC 6429).
 */
static void note_sign_of_life(struct connection *connection)
{
    struct sender *send = &connection->send;
    connection->receive.heard_at = tcp_now(connection);
    if (connection->flight && send->window)
        return;
    send->retries = 0;
    if (!connection->options.user_timeout &&
        (connection->holder != HELD_AS_ORPHAN || !tcp_memory_is_short(connection->tcp)))
        send->waiting_since = tcp_now(connection);
}

bool tcp_take_ack(struct connection *connection, const struct segment *segment)
{
    const struct tcp_header *header = &segment->header;
    if (!is_plausible(connection, header->ack)) {
        tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
        tcp_challenge(connection);
        return false;
    }
    if (header->sack_count && connection->uses_sack)
        tcp_take_duplicate_sack(connection, header);
    /* An ACK that was overtaken has an old window, but its SACK blocks may be news. */
    const bool is_old = before(header->ack, connection->send.unacknowledged);
    if (is_old && !(header->sack_count && connection->uses_sack))
        return true;
    const bool window_changed = !is_old && update_window(connection, header);
    note_sign_of_life(connection);
    if (connection->flight)
        review_flight(connection, segment, window_changed);
    if (connection->send.wants_window)
        tcp_offer_peer_window(connection);
    if (tcp_waits_to_send(connection) ||
        (connection->flight && connection->flight->bytes[FATE_LOST]))
        tcp_schedule(connection);
    return !connection->send.fin_acknowledged || follow_fin(connection);
}
