/* Finding losses: by time with RACK-TLP (RFC 8985), or by duplicate ACKs if the peer has no SACK.
 */
#include "tcp/internal.h"

#define RECOVERIES_UNTIL_NARROW 16
#define PEER_ACK_DELAY_MAX (200 * MILLISECOND)
#define PROBE_SLACK (2 * MILLISECOND) /* for a peer that was not scheduled at once */

/* Whether the ACK for a resent burst may have been caused by an earlier transmission. */
static bool is_ambiguous(const struct connection *connection, const struct ack_info *report,
                         const struct burst *burst)
{
    const struct tcp_header *header = &report->segment->header;
    if (tcp_now(connection) - burst->sent.at < connection->rtt.least)
        return true;
    /* Only a segment that moves the left edge has its timestamp echoed. */
    return connection->uses_timestamps && header->has_timestamps &&
           burst->start == connection->send.unacknowledged &&
           before(header->timestamp_echo,
                  timestamp_at(burst->sent.at, connection->timestamp_offset));
}

void tcp_rack_advance(struct connection *connection, const struct ack_info *report,
                      const struct burst *burst, uint32_t end)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    const uint32_t order = burst->sent.order;
    if (after(end, scoreboard->highest_delivered))
        scoreboard->highest_delivered = end;
    else if (!burst->resent)
        connection->reordering.seen = true;
    if (burst->resent && is_ambiguous(connection, report, burst))
        return;
    if (!scoreboard->rack_is_set || after(order, scoreboard->rack_order) ||
        (order == scoreboard->rack_order && after(end, scoreboard->rack_end))) {
        scoreboard->rack_is_set = true;
        scoreboard->rack_order = order;
        scoreboard->rack_end = end;
        scoreboard->rack_rtt = tcp_now(connection) - burst->sent.at;
    }
}

void tcp_rack_widen_reorder_window(struct connection *connection)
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
    const struct scoreboard *scoreboard = connection->scoreboard;
    const bool is_clear_loss = scoreboard->phase >= CA_RECOVERY ||
                               scoreboard->bytes[BURST_SACKED] >=
                                   DUPLICATE_THRESHOLD * connection->congestion.segment_size;
    if (!connection->reordering.seen && is_clear_loss)
        return 0;
    return MIN(connection->rtt.least / 4 * (1U + connection->reordering.extra_quarters),
               connection->rtt.smoothed);
}

/* A lost MTU probe says nothing about congestion. */
static uint32_t mark_lost(struct connection *connection, struct burst *burst)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    scoreboard_mark_lost(scoreboard, burst);
    if (burst->probes_mtu) {
        tcp_mtu_probe_ended(connection, false);
        return 0;
    }
    if (!scoreboard->loss_pending || after(burst->end, scoreboard->loss_end))
        scoreboard->loss_end = burst->end;
    scoreboard->loss_pending = true;
    return burst_length(burst);
}

static bool was_sent_before_rack(const struct scoreboard *scoreboard, const struct burst *burst)
{
    const uint32_t order = burst->sent.order;
    return before(order, scoreboard->rack_order) ||
           (order == scoreboard->rack_order && before(burst->end, scoreboard->rack_end));
}

uint32_t tcp_rack_detect_loss(struct connection *connection)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct burst *burst = NULL;
    uint32_t lost = 0;
    if (scoreboard->reorder_timer)
        connection->deadlines[DEADLINE_RACK_TLP] = NEVER;
    scoreboard->reorder_timer = false;
    while (scoreboard->rack_is_set && (burst = burst_first_of(&scoreboard->in_flight)) &&
           was_sent_before_rack(scoreboard, burst)) {
        const uint64_t overdue =
            burst->sent.at + scoreboard->rack_rtt + reordering_window(connection);
        if (overdue > tcp_now(connection)) {
            scoreboard->reorder_timer = true;
            tcp_set_deadline(connection, DEADLINE_RACK_TLP, overdue);
            break;
        }
        lost += mark_lost(connection, burst);
    }
    return lost;
}

static uint32_t mark_head_lost(struct connection *connection)
{
    struct burst *first = burst_of(connection->scoreboard->bursts.first);
    const uint32_t size = connection->congestion.segment_size;
    if (first->state != BURST_IN_FLIGHT || first->resent)
        return 0;
    if (burst_length(first) > size && !first->probes_mtu)
        scoreboard_split(connection->scoreboard, first, first->start + size);
    return mark_lost(connection, first);
}

/* NewReno (RFC 6582). Each duplicate ACK stands for one segment that has left the network. */
uint32_t tcp_newreno_detect_loss(struct connection *connection, struct ack_info *report,
                                 bool is_duplicate)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    const uint32_t size = connection->congestion.segment_size;
    if (!scoreboard->burst_count)
        return 0;
    if (is_duplicate) {
        const uint32_t segments =
            MAX(scoreboard->bytes[BURST_IN_FLIGHT] / size, scoreboard->burst_count - 1);
        if (scoreboard->duplicate_acks < segments && scoreboard->phase != CA_LOSS) {
            scoreboard->duplicate_acks++;
            report->delivered += size;
        }
        const bool is_loss = scoreboard->duplicate_acks >= DUPLICATE_THRESHOLD;
        return is_loss ? mark_head_lost(connection) : 0;
    }
    if (!report->advanced)
        return 0;
    const uint32_t counted = MIN(scoreboard->duplicate_acks, (report->advanced - 1) / size);
    report->delivered -= counted * size;
    if (scoreboard->phase != CA_RECOVERY) {
        scoreboard->duplicate_acks = 0;
        return 0;
    }
    scoreboard->duplicate_acks -= counted;
    return mark_head_lost(connection);
}

/* Unlike RFC 8985, also during recovery: else a lost last retransmission waits for the time-out. */
void tcp_schedule_loss_probe(struct connection *connection)
{
    const struct scoreboard *scoreboard = connection->scoreboard;
    if (scoreboard->reorder_timer)
        return;
    uint64_t when = NEVER;
    if (connection->uses_sack && connection->rtt.smoothed && !scoreboard->probed_tail &&
        scoreboard->phase != CA_LOSS) {
        const bool ack_may_wait = connection->send.next - connection->send.unacknowledged <=
                                  connection->congestion.segment_size;
        when = tcp_now(connection) + 2 * connection->rtt.smoothed + PROBE_SLACK +
               (ack_may_wait ? PEER_ACK_DELAY_MAX : 0);
        /* On a long path the probe takes the place of the time-out, and puts it off. */
        when = MIN(when, connection->deadlines[DEADLINE_RETRANSMIT]);
    }
    tcp_set_deadline(connection, DEADLINE_RACK_TLP, when);
}
