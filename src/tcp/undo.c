/* Restores the congestion window when a loss turns out to have been spurious. */
#include "tcp/recovery.h"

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

void tcp_undo_on_ack(struct connection *connection, const struct ack_info *info)
{
    struct undo *undo = &connection->undo;
    /* After a whole window of data, a DSACK can no longer be told from a wrapped number. */
    if (undo->prior_cwnd && connection->send.next - undo->start > WINDOW_MAX)
        undo->prior_cwnd = 0;
    if (connection->scoreboard->ca_state >= CA_RECOVERY && eifel_is_spurious(connection, info))
        undo_reduction(connection);
}
