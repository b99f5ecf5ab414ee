/* Reduces the window after a loss, an ECN echo or a timeout (PRR, RFC 9937), and undoes that. */
#include "tcp/recovery.h"

/* ---- Undoing a reduction whose loss was spurious ---- */

static void undo_reduction(struct connection *connection)
{
    struct congestion *congestion = &connection->congestion;
    struct scoreboard *scoreboard = connection->scoreboard;
    congestion->cwnd = MAX(congestion->cwnd, connection->undo.prior_cwnd);
    congestion->ssthresh = MAX(congestion->ssthresh, connection->undo.prior_ssthresh);
    congestion->algorithm->undo(congestion);
    connection->undo.prior_cwnd = 0;
    connection->undos++;
    if (scoreboard) {
        scoreboard->ca_state = CA_OPEN;
        scoreboard->loss_pending = false;
        scoreboard_unmark_lost(scoreboard);
    }
}

void tcp_undo_on_retransmit(struct connection *connection, uint32_t length)
{
    struct undo *undo = &connection->undo;
    if (!undo->prior_cwnd || connection->scoreboard->ca_state < CA_RECOVERY)
        return;
    if (!undo->resent)
        undo->timestamp = tcp_timestamp(connection);
    undo->resent = true;
    undo->unconfirmed += length;
    undo->end = connection->send.next;
}

/* RFC 3708: the loss was spurious if DSACKs report all that was retransmitted. */
void tcp_undo_on_dsack(struct connection *connection, struct sack_block block)
{
    struct undo *undo = &connection->undo;
    if (!undo->prior_cwnd || !undo->resent || !within(block.start, undo->start, undo->end - 1))
        return;
    undo->unconfirmed -= MIN(block.end - block.start, undo->unconfirmed);
    if (!undo->unconfirmed)
        undo_reduction(connection);
}

/* Eifel (RFC 3522): the first hole was filled by the original, and not by the retransmission. */
static bool eifel_is_spurious(const struct connection *connection, const struct ack_info *info)
{
    const struct undo *undo = &connection->undo;
    const struct tcp_header *header = &info->segment->header;
    if (!undo->prior_cwnd || header->ack - info->advanced != undo->start)
        return false;
    if (!undo->resent)
        return true;
    return connection->uses_timestamps && header->has_timestamps &&
           before(header->timestamp_echo, undo->timestamp);
}

static void undo_on_ack(struct connection *connection, const struct ack_info *info)
{
    struct undo *undo = &connection->undo;
    /* After a whole window of data, a DSACK can no longer be told from a wrapped number. */
    if (undo->prior_cwnd && connection->send.next - undo->start > WINDOW_MAX)
        undo->prior_cwnd = 0;
    if (connection->scoreboard->ca_state >= CA_RECOVERY && eifel_is_spurious(connection, info))
        undo_reduction(connection);
}

/* ---- Reducing ---- */

static void begin_reduction(struct connection *connection, enum ca_state ca_state, bool can_undo)
{
    struct congestion *congestion = &connection->congestion;
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    connection->undo = (struct undo){.prior_cwnd = can_undo ? congestion->cwnd : 0,
                                     .prior_ssthresh = congestion->ssthresh,
                                     .start = send->unacknowledged};
    congestion->algorithm->congested(congestion, ca_state);
    scoreboard->ca_state = (uint8_t)ca_state;
    scoreboard->recovery_end = send->next;
    scoreboard->recovery_flight_size =
        MAX(send->next - send->unacknowledged - scoreboard->bytes[BURST_SACKED],
            congestion->segment_size);
    scoreboard->prr_delivered = 0;
    scoreboard->prr_out = 0;
    send->tail_probe_pending = false;
    send->cwr_pending = connection->uses_ecn;
}

static void end_reduction(struct connection *connection)
{
    struct congestion *congestion = &connection->congestion;
    struct reordering *reordering = &connection->reordering;
    struct scoreboard *scoreboard = connection->scoreboard;
    if (scoreboard->ca_state != CA_LOSS && !congestion->algorithm->has_own_model)
        congestion->cwnd = MIN(congestion->ssthresh, WINDOW_MAX);
    if (scoreboard->ca_state != CA_CWR && reordering->recoveries_left &&
        !--reordering->recoveries_left)
        reordering->extra_quarters = 0;
    scoreboard->ca_state = CA_OPEN;
    scoreboard->duplicate_acks = 0;
}

void tcp_try_end_recovery(struct connection *connection, const struct ack_info *info)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    if (!info->advanced)
        return;
    if (scoreboard->loss_pending && !after(scoreboard->loss_end, send->unacknowledged))
        scoreboard->loss_pending = false;
    undo_on_ack(connection, info);
    /* The ACK for `recovery_end` still echoes the mark that began CWR, so CWR lasts longer. */
    const uint32_t end =
        scoreboard->recovery_end + (scoreboard->ca_state == CA_CWR && scoreboard->burst_count);
    if (scoreboard->ca_state != CA_OPEN && !before(send->unacknowledged, end))
        end_reduction(connection);
    /* No DSACK has reported the tail loss probe, so it repaired a real loss. */
    if (send->tail_probe_pending && after(send->unacknowledged, send->tail_probe_end)) {
        send->tail_probe_pending = false;
        if (scoreboard->ca_state == CA_OPEN) {
            begin_reduction(connection, CA_CWR, false);
            end_reduction(connection);
        }
    }
}

void tcp_try_enter_recovery(struct connection *connection, const struct ack_info *info, bool marked)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    /* PRR is measured against the flight size as it was before this ACK. */
    const uint32_t arrived = connection->uses_sack ? info->delivered : info->advanced;
    if (marked && !connection->congestion.algorithm->has_own_model) {
        connection->undo.prior_cwnd = 0;
        if (scoreboard->ca_state == CA_OPEN && !connection->send.cwr_pending) {
            begin_reduction(connection, CA_CWR, false);
            scoreboard->recovery_flight_size += arrived;
            if (!scoreboard->burst_count)
                end_reduction(connection);
        }
    }
    if (!scoreboard->loss_pending || scoreboard->ca_state >= CA_RECOVERY)
        return;
    if (scoreboard->ca_state == CA_OPEN) {
        begin_reduction(connection, CA_RECOVERY, scoreboard->bytes[BURST_LOST] > 0);
        scoreboard->recovery_flight_size += arrived;
    }
    scoreboard->ca_state = CA_RECOVERY;
    scoreboard->recovery_end = connection->send.next;
}

void tcp_prr_update(struct connection *connection, const struct ack_info *info)
{
    struct congestion *congestion = &connection->congestion;
    struct scoreboard *scoreboard = connection->scoreboard;
    if ((scoreboard->ca_state != CA_CWR && scoreboard->ca_state != CA_RECOVERY) ||
        congestion->algorithm->has_own_model || (!info->delivered && !info->lost))
        return;
    const uint32_t in_flight = tcp_in_flight(connection);
    const uint64_t sent = scoreboard->prr_out;
    uint64_t allowed = 0;
    scoreboard->prr_delivered += info->delivered;
    if (in_flight > congestion->ssthresh) {
        const uint64_t due =
            scoreboard->prr_delivered * congestion->ssthresh / scoreboard->recovery_flight_size;
        allowed = due - MIN(sent, due);
    } else {
        allowed =
            MAX(scoreboard->prr_delivered - MIN(sent, scoreboard->prr_delivered), info->delivered);
        if (info->advanced && !info->lost)
            allowed += congestion->segment_size;
        allowed = MIN(allowed, congestion->ssthresh - in_flight);
    }
    if (!sent)
        allowed = MAX(allowed, congestion->segment_size);
    congestion->cwnd =
        (uint32_t)MIN(MAX(in_flight + allowed, congestion->segment_size), WINDOW_MAX);
}

void tcp_enter_loss(struct connection *connection)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    /* One reduction serves a window of data, and probing a closed window needs no further one. */
    const bool stalled_anew = scoreboard->ca_state == CA_LOSS && !send->retries && send->window;
    if (scoreboard->ca_state == CA_OPEN || stalled_anew)
        begin_reduction(connection, CA_LOSS, scoreboard->ca_state == CA_OPEN);
    scoreboard->ca_state = CA_LOSS;
    scoreboard->recovery_end = send->next;
    scoreboard->reorder_timer = false;
    connection->deadlines[DEADLINE_RACK_TLP] = NEVER;
    connection->congestion.cwnd = connection->congestion.segment_size;
    send->tail_probe_pending = false;
    if (connection->mtu_search.probing)
        tcp_mtu_probe_ended(connection, false);
    scoreboard_mark_all_lost(scoreboard);
}
