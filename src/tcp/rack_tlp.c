/* Detects losses by time (RACK) and with tail loss probes (TLP), as in RFC 8985. */
#include "tcp/recovery.h"

#define RECOVERIES_UNTIL_NARROW 16

/* Whether the ACK for a resent burst may have been caused by an earlier transmission. */
static bool is_ambiguous(const struct connection *connection, const struct ack_info *info,
                         const struct burst *burst)
{
    const struct tcp_header *header = &info->segment->header;
    if (tcp_now(connection) - burst->sent.at < connection->rtt.min)
        return true;
    /* Only a segment that moves the left edge has its timestamp echoed. */
    return connection->uses_timestamps && header->has_timestamps &&
           burst->start == connection->send.unacknowledged &&
           before(header->timestamp_echo,
                  timestamp_at(burst->sent.at, connection->timestamp_offset));
}

/* Orders two transmissions, and the parts of one by where they end. */
static bool was_sent_before(uint32_t order, uint32_t end, uint32_t other_order, uint32_t other_end)
{
    return before(order, other_order) || (order == other_order && before(end, other_end));
}

void tcp_rack_advance(struct connection *connection, const struct ack_info *info,
                      const struct burst *burst, uint32_t end)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    const uint32_t order = burst->sent.order;
    if (after(end, scoreboard->highest_delivered)) {
        scoreboard->highest_delivered = end;
    } else if (!burst->resent) {
        connection->reordering.seen = true;
        tcp_rare_counters(connection)->reorderings++;
    }
    if (burst->resent && is_ambiguous(connection, info, burst))
        return;
    if (!scoreboard->rack_is_set ||
        was_sent_before(scoreboard->rack_order, scoreboard->rack_end, order, end)) {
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
    const bool is_clear_loss = scoreboard->ca_state >= CA_RECOVERY ||
                               scoreboard->bytes[BURST_SACKED] >=
                                   DUPLICATE_THRESHOLD * connection->congestion.segment_size;
    if (!connection->reordering.seen && is_clear_loss)
        return 0;
    return MIN(connection->rtt.min / 4 * (1U + connection->reordering.extra_quarters),
               connection->rtt.smoothed);
}

/* A lost MTU probe says nothing about congestion. */
uint32_t tcp_mark_lost(struct connection *connection, struct burst *burst)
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

uint32_t tcp_rack_detect_loss(struct connection *connection)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct burst *burst = NULL;
    uint32_t lost = 0;
    if (scoreboard->reorder_timer)
        connection->deadlines[DEADLINE_RACK_TLP] = NEVER;
    scoreboard->reorder_timer = false;
    while (scoreboard->rack_is_set &&
           (burst = LIST_FIRST_OF(&scoreboard->in_flight, struct burst, queue)) &&
           was_sent_before(burst->sent.order, burst->end, scoreboard->rack_order,
                           scoreboard->rack_end)) {
        const uint64_t overdue =
            burst->sent.at + scoreboard->rack_rtt + reordering_window(connection);
        if (overdue > tcp_now(connection)) {
            scoreboard->reorder_timer = true;
            tcp_set_deadline(connection, DEADLINE_RACK_TLP, overdue);
            break;
        }
        lost += tcp_mark_lost(connection, burst);
    }
    return lost;
}

/* ---- The tail loss probe, for when the ACKs for the last segments do not come ---- */

#define PEER_ACK_DELAY_MAX (200 * MILLISECOND)
#define PROBE_SLACK (2 * MILLISECOND) /* for a peer that was not scheduled at once */

/* Unlike RFC 8985, also probes in recovery, or a lost last retransmission would cost an RTO. */
void tcp_schedule_loss_probe(struct connection *connection)
{
    const struct scoreboard *scoreboard = connection->scoreboard;
    if (scoreboard->reorder_timer)
        return;
    uint64_t when = NEVER;
    if (connection->uses_sack && connection->rtt.smoothed && !scoreboard->probed_tail &&
        scoreboard->ca_state != CA_LOSS) {
        const bool ack_may_wait = connection->send.next - connection->send.unacknowledged <=
                                  connection->congestion.segment_size;
        when = tcp_now(connection) + 2 * connection->rtt.smoothed + PROBE_SLACK +
               (ack_may_wait ? PEER_ACK_DELAY_MAX : 0);
        /* On a long path the probe takes the place of the timeout, and postpones it. */
        when = MIN(when, connection->deadlines[DEADLINE_RETRANSMIT]);
    }
    tcp_set_deadline(connection, DEADLINE_RACK_TLP, when);
}

/* The last segment that was sent, whose loss no later segment can reveal. */
static struct burst *last_segment(struct connection *connection)
{
    struct burst *burst = LIST_LAST_OF(&connection->scoreboard->in_flight, struct burst, queue);
    const uint32_t size = connection->congestion.segment_size;
    if (!burst || burst->probes_mtu)
        return NULL;
    if (burst_length(burst) <= size)
        return burst;
    return scoreboard_split(connection->scoreboard, burst, burst->end - size);
}

void tcp_send_loss_probe(struct connection *connection)
{
    struct sender *send = &connection->send;
    if (!tcp_resolve_path(connection) || !link_has_room(connection->socket.path.link))
        return;
    const uint32_t size = connection->congestion.segment_size;
    const uint32_t fresh = (uint32_t)MIN(send_queue_unsent(&connection->send_queue), size);
    connection->scoreboard->probed_tail = true;
    if (fresh && fresh <= tcp_usable_window(connection)) {
        tcp_send_new(connection, fresh, false);
    } else {
        struct burst *last = last_segment(connection);
        if (!last || !tcp_retransmit(connection, last, size))
            return;
        if (connection->scoreboard->ca_state == CA_OPEN && !send->tail_probe_pending) {
            send->tail_probe_pending = true;
            send->tail_probe_end = last->end;
        }
    }
    tcp_count(connection->tcp, EVENT_TCP_TAIL_PROBES);
    tcp_restart_retransmit(connection);
}
