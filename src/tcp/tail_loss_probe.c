/* Sends a tail loss probe (TLP, RFC 8985) when the ACKs for the last segments do not come. */
#include "tcp/recovery.h"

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
