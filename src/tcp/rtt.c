/* Estimates the round-trip time (RTT) and computes the retransmission timeout (RFC 6298). */
#include "tcp/internal.h"

#define TIMEOUT_INITIAL SECOND
#define TIMEOUT_AFTER_RESENT_SYN (3 * SECOND)
#define ECHO_AGE_MAX (120 * SECOND)

/* A time that is not `precise` came from timestamps, and may be a tick short. */
void tcp_update_rtt(struct connection *connection, uint64_t rtt, bool precise)
{
    struct rtt_estimate *estimate = &connection->rtt;
    rtt = MAX(rtt, 1);
    if (estimate->smoothed) {
        const uint64_t error = MAX(rtt, estimate->smoothed) - MIN(rtt, estimate->smoothed);
        estimate->variance = (3 * estimate->variance + error) / 4;
        estimate->smoothed = (7 * estimate->smoothed + rtt) / 8;
    } else {
        estimate->smoothed = rtt;
        estimate->variance = rtt / 2;
    }
    if (precise && (!estimate->min || rtt < estimate->min))
        estimate->min = rtt;
    connection->send.backoff = 0;
}

void tcp_update_rtt_from_timestamp(struct connection *connection, const struct tcp_header *header)
{
    const uint64_t smoothed = connection->rtt.smoothed;
    uint64_t rtt = (tcp_timestamp(connection) - header->timestamp_echo) * MILLISECOND;
    if (!connection->uses_timestamps || !header->has_timestamps || rtt >= ECHO_AGE_MAX)
        return;
    /* The timestamp of tcp_send_lone_message() is from before any idle time. */
    if (connection->scoreboard)
        rtt = MIN(rtt, tcp_now(connection) - connection->scoreboard->began_at + MILLISECOND);
    const uint64_t under_a_tick = smoothed ? MIN(smoothed, MILLISECOND) : MILLISECOND;
    tcp_update_rtt(connection, rtt ? rtt : under_a_tick, false);
}

uint64_t tcp_retransmit_timeout(const struct connection *connection)
{
    const struct rtt_estimate *estimate = &connection->rtt;
    const bool follows_resent_syn = connection->was_established && connection->send.resent_syn;
    if (!estimate->smoothed)
        return follows_resent_syn ? TIMEOUT_AFTER_RESENT_SYN : TIMEOUT_INITIAL;
    return estimate->smoothed + MAX(4 * estimate->variance, connection->options.rto_margin);
}
