/* Reducing the window after loss, marks and time-outs (RFC 9937), and taking that back. */
#include "tcp/internal.h"

/* Over a whole window of data, a peer's report can no longer be told from a wrapped number. */
static void expire_undo(struct connection *connection)
{
    if (connection->undo.window && connection->send.next - connection->undo.start > WINDOW_MAX)
        connection->undo.window = 0;
}

static void undo_reduction(struct connection *connection)
{
    struct congestion *congestion = &connection->congestion;
    struct scoreboard *scoreboard = connection->scoreboard;
    congestion->window = MAX(congestion->window, connection->undo.window);
    congestion->ssthresh = MAX(congestion->ssthresh, connection->undo.ssthresh);
    congestion->algorithm->undo(congestion);
    connection->undo.window = 0;
    connection->undos++;
    if (scoreboard) {
        scoreboard->phase = CA_OPEN;
        scoreboard->loss_pending = false;
        scoreboard_unmark_lost(scoreboard);
    }
}

void tcp_undo_on_retransmit(struct connection *connection, uint32_t length)
{
    struct undo *undo = &connection->undo;
    if (!undo->window || connection->scoreboard->phase < CA_RECOVERY)
        return;
    if (!undo->resent)
        undo->timestamp = tcp_timestamp(connection);
    undo->resent = true;
    undo->unconfirmed += length;
    undo->end = connection->send.next;
}

/* RFC 3708: the reduction was needless if all that was resent arrived twice. */
void tcp_undo_on_dsack(struct connection *connection, struct sack_block block)
{
    struct undo *undo = &connection->undo;
    if (!undo->window || !undo->resent || !within(block.start, undo->start, undo->end - 1))
        return;
    undo->unconfirmed -= MIN(block.end - block.start, undo->unconfirmed);
    if (!undo->unconfirmed)
        undo_reduction(connection);
}

/* Eifel (RFC 3522): the first hole was filled by what we had sent before resending it. */
static bool eifel_is_spurious(const struct connection *connection, const struct ack_info *report)
{
    const struct undo *undo = &connection->undo;
    const struct tcp_header *header = &report->segment->header;
    if (!undo->window || header->ack - report->advanced != undo->start)
        return false;
    if (!undo->resent)
        return true;
    return connection->uses_timestamps && header->has_timestamps &&
           before(header->timestamp_echo, undo->timestamp);
}

static void begin_reduction(struct connection *connection, enum ca_state phase, bool can_undo)
{
    struct congestion *congestion = &connection->congestion;
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    connection->undo = (struct undo){.window = can_undo ? congestion->window : 0,
                                     .ssthresh = congestion->ssthresh,
                                     .start = send->unacknowledged};
    congestion->algorithm->congested(congestion, phase);
    scoreboard->phase = (uint8_t)phase;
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
    if (scoreboard->phase != CA_LOSS && !congestion->algorithm->has_own_model)
        congestion->window = MIN(congestion->ssthresh, WINDOW_MAX);
    if (scoreboard->phase != CA_CWR && reordering->recoveries_left &&
        !--reordering->recoveries_left)
        reordering->extra_quarters = 0;
    scoreboard->phase = CA_OPEN;
    scoreboard->duplicate_acks = 0;
}

void tcp_try_end_recovery(struct connection *connection, const struct ack_info *report)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    if (!report->advanced)
        return;
    expire_undo(connection);
    if (scoreboard->loss_pending && !after(scoreboard->loss_end, send->unacknowledged))
        scoreboard->loss_pending = false;
    if (scoreboard->phase >= CA_RECOVERY && eifel_is_spurious(connection, report))
        undo_reduction(connection);
    /* The ACK that ends a reduction still echoes the mark that began it, so that waits for more. */
    const uint32_t end =
        scoreboard->recovery_end + (scoreboard->phase == CA_CWR && scoreboard->burst_count);
    if (scoreboard->phase != CA_OPEN && !before(send->unacknowledged, end))
        end_reduction(connection);
    /* No duplicate was reported for the tail probe, so it repaired a real loss. */
    if (send->tail_probe_pending && after(send->unacknowledged, send->tail_probe_end)) {
        send->tail_probe_pending = false;
        if (scoreboard->phase == CA_OPEN) {
            begin_reduction(connection, CA_CWR, false);
            end_reduction(connection);
        }
    }
}

void tcp_try_enter_recovery(struct connection *connection, const struct ack_info *report,
                            bool marked)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    /* A reduction is measured against the flight as it was before this ACK. */
    const uint32_t arrived = connection->uses_sack ? report->delivered : report->advanced;
    if (marked && !connection->congestion.algorithm->has_own_model) {
        connection->undo.window = 0;
        if (scoreboard->phase == CA_OPEN && !connection->send.cwr_pending) {
            begin_reduction(connection, CA_CWR, false);
            scoreboard->recovery_flight_size += arrived;
            if (!scoreboard->burst_count)
                end_reduction(connection);
        }
    }
    if (!scoreboard->loss_pending || scoreboard->phase >= CA_RECOVERY)
        return;
    if (scoreboard->phase == CA_OPEN) {
        begin_reduction(connection, CA_RECOVERY, scoreboard->bytes[BURST_LOST] > 0);
        scoreboard->recovery_flight_size += arrived;
    }
    scoreboard->phase = CA_RECOVERY;
    scoreboard->recovery_end = connection->send.next;
}

void tcp_prr_update(struct connection *connection, const struct ack_info *report)
{
    struct congestion *congestion = &connection->congestion;
    struct scoreboard *scoreboard = connection->scoreboard;
    if ((scoreboard->phase != CA_CWR && scoreboard->phase != CA_RECOVERY) ||
        congestion->algorithm->has_own_model || (!report->delivered && !report->lost))
        return;
    const uint32_t in_flight = tcp_in_flight(connection);
    const uint64_t sent = scoreboard->prr_out;
    uint64_t allowed = 0;
    scoreboard->prr_delivered += report->delivered;
    if (in_flight > congestion->ssthresh) {
        const uint64_t due =
            scoreboard->prr_delivered * congestion->ssthresh / scoreboard->recovery_flight_size;
        allowed = due - MIN(sent, due);
    } else {
        allowed = MAX(scoreboard->prr_delivered - MIN(sent, scoreboard->prr_delivered),
                      report->delivered);
        if (report->advanced && !report->lost)
            allowed += congestion->segment_size;
        allowed = MIN(allowed, congestion->ssthresh - in_flight);
    }
    if (!sent)
        allowed = MAX(allowed, congestion->segment_size);
    congestion->window =
        (uint32_t)MIN(MAX(in_flight + allowed, congestion->segment_size), WINDOW_MAX);
}

void tcp_enter_loss(struct connection *connection)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    /* One reduction serves a window of data, and probing a closed window needs no further one. */
    const bool stalled_anew = scoreboard->phase == CA_LOSS && !send->retries && send->window;
    if (scoreboard->phase == CA_OPEN || stalled_anew)
        begin_reduction(connection, CA_LOSS, scoreboard->phase == CA_OPEN);
    scoreboard->phase = CA_LOSS;
    scoreboard->recovery_end = send->next;
    scoreboard->reorder_timer = false;
    connection->deadlines[DEADLINE_RACK_TLP] = NEVER;
    connection->congestion.window = connection->congestion.segment_size;
    send->tail_probe_pending = false;
    if (connection->mtu_search.probing)
        tcp_mtu_probe_ended(connection, false);
    scoreboard_mark_all_lost(scoreboard);
}
