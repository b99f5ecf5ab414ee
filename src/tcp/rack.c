/* Finding losses: by time with RACK-TLP (RFC 8985), or by duplicate ACKs if the peer has no SACK.
 */
#include "tcp/steps.h"

#define RECOVERIES_UNTIL_NARROW 16
#define PEER_ACK_DELAY_MAX (200 * MILLISECOND)
#define PROBE_SLACK (2 * MILLISECOND) /* for a peer that was not scheduled at once */

/* Whether the ACK for a resent burst may have been caused by an earlier transmission. */
static bool is_ambiguous(const struct connection *connection, const struct ack_report *report,
                         const struct burst *burst)
{
    const struct tcp_header *header = &report->segment->header;
    if (tcp_now(connection) - burst->departure.at < connection->rtt.least)
        return true;
    /* Only a segment that moves the left edge has its timestamp echoed. */
    return connection->uses_timestamps && header->has_timestamps &&
           burst->start == connection->send.unacknowledged &&
           before(header->timestamp_echo,
                  timestamp_at(burst->departure.at, connection->timestamp_offset));
}

void tcp_rack_note(struct connection *connection, const struct ack_report *report,
                   const struct burst *burst, uint32_t end)
{
    struct flight *flight = connection->flight;
    const uint32_t order = burst->departure.order;
    if (after(end, flight->highest_delivered))
        flight->highest_delivered = end;
    else if (!burst->resent)
        connection->reordering.seen = true;
    if (burst->resent && is_ambiguous(connection, report, burst))
        return;
    if (!flight->has_arrival || after(order, flight->arrival_order) ||
        (order == flight->arrival_order && after(end, flight->arrival_end))) {
        flight->has_arrival = true;
        flight->arrival_order = order;
        flight->arrival_end = end;
        flight->arrival_rtt = tcp_now(connection) - burst->departure.at;
    }
}

void tcp_rack_widen(struct connection *connection)
{
    struct reordering *reordering = &connection->reordering;
    const bool widened_this_round =
        reordering->recoveries_left &&
        within(reordering->widened_until, connection->send.unacknowledged + 1,
               connection->send.next + 1);
    reordering->seen = true;
    if (widened_this_round)
        return;
    if (reordering->extra_quarters < UINT8_MAX)
        reordering->extra_quarters++;
    reordering->widened_until = connection->send.next;
    reordering->recoveries_left = RECOVERIES_UNTIL_NARROW;
}

static uint64_t reordering_window(const struct connection *connection)
{
    const struct flight *flight = connection->flight;
    const bool is_clear_loss =
        flight->phase >= PHASE_RECOVERY ||
        flight->bytes[FATE_SACKED] >= DUPLICATE_THRESHOLD * connection->congestion.segment_size;
    if (!connection->reordering.seen && is_clear_loss)
        return 0;
    return MIN(connection->rtt.least / 4 * (1U + connection->reordering.extra_quarters),
               connection->rtt.smoothed);
}

/* A lost MTU probe says nothing about congestion. */
static uint32_t lose(struct connection *connection, struct burst *burst)
{
    struct flight *flight = connection->flight;
    flight_mark_lost(flight, burst);
    if (burst->probes_mtu) {
        tcp_mtu_probe_ended(connection, false);
        return 0;
    }
    if (!flight->loss_pending || after(burst->end, flight->loss_end))
        flight->loss_end = burst->end;
    flight->loss_pending = true;
    return burst_length(burst);
}

static bool was_overtaken(const struct flight *flight, const struct burst *burst)
{
    const uint32_t order = burst->departure.order;
    return before(order, flight->arrival_order) ||
           (order == flight->arrival_order && before(burst->end, flight->arrival_end));
}

uint32_t tcp_rack_detect(struct connection *connection)
{
    struct flight *flight = connection->flight;
    struct burst *burst = NULL;
    uint32_t lost = 0;
    if (flight->reorder_timer)
        connection->deadlines[DEADLINE_EARLY] = NEVER;
    flight->reorder_timer = false;
    while (flight->has_arrival && (burst = burst_first_of(&flight->flying)) &&
           was_overtaken(flight, burst)) {
        const uint64_t overdue =
            burst->departure.at + flight->arrival_rtt + reordering_window(connection);
        if (overdue > tcp_now(connection)) {
            flight->reorder_timer = true;
            tcp_set_deadline(connection, DEADLINE_EARLY, overdue);
            break;
        }
        lost += lose(connection, burst);
    }
    return lost;
}

static uint32_t lose_first_segment(struct connection *connection)
{
    struct burst *first = burst_of(connection->flight->bursts.first);
    const uint32_t size = connection->congestion.segment_size;
    if (first->fate != FATE_FLYING || first->resent)
        return 0;
    if (burst_length(first) > size && !first->probes_mtu)
        flight_split(connection->flight, first, first->start + size);
    return lose(connection, first);
}

/* NewReno (RFC 6582). Each duplicate ACK stands for one segment that has left the network. */
uint32_t tcp_reno_detect(struct connection *connection, struct ack_report *report,
                         bool is_duplicate)
{
    struct flight *flight = connection->flight;
    const uint32_t size = connection->congestion.segment_size;
    if (!flight->burst_count)
        return 0;
    if (is_duplicate) {
        const uint32_t segments = MAX(flight->bytes[FATE_FLYING] / size, flight->burst_count - 1);
        if (flight->duplicate_acks < segments && flight->phase != PHASE_TIMEOUT) {
            flight->duplicate_acks++;
            report->delivered += size;
        }
        const bool is_loss = flight->duplicate_acks >= DUPLICATE_THRESHOLD;
        return is_loss ? lose_first_segment(connection) : 0;
    }
    if (!report->advanced)
        return 0;
    const uint32_t counted = MIN(flight->duplicate_acks, (report->advanced - 1) / size);
    report->delivered -= counted * size;
    if (flight->phase != PHASE_RECOVERY) {
        flight->duplicate_acks = 0;
        return 0;
    }
    flight->duplicate_acks -= counted;
    return lose_first_segment(connection);
}

/* Unlike RFC 8985, also during recovery: else a lost last retransmission waits for the time-out. */
void tcp_plan_tail_probe(struct connection *connection)
{
    const struct flight *flight = connection->flight;
    if (flight->reorder_timer)
        return;
    uint64_t when = NEVER;
    if (connection->uses_sack && connection->rtt.smoothed && !flight->probed_tail &&
        flight->phase != PHASE_TIMEOUT) {
        const bool ack_may_wait = connection->send.next - connection->send.unacknowledged <=
                                  connection->congestion.segment_size;
        when = tcp_now(connection) + 2 * connection->rtt.smoothed + PROBE_SLACK +
               (ack_may_wait ? PEER_ACK_DELAY_MAX : 0);
        /* On a long path the probe takes the place of the time-out, and puts it off. */
        when = MIN(when, connection->deadlines[DEADLINE_RETRANSMIT]);
    }
    tcp_set_deadline(connection, DEADLINE_EARLY, when);
}
