/* Detects losses by duplicate ACKs (NewReno, RFC 6582), for a peer that has no SACK. */
#include "tcp/recovery.h"

static uint32_t mark_head_lost(struct connection *connection)
{
    struct burst *first = burst_of(connection->scoreboard->bursts.first);
    const uint32_t size = connection->congestion.segment_size;
    if (first->state != BURST_IN_FLIGHT || first->resent)
        return 0;
    if (burst_length(first) > size && !first->probes_mtu)
        scoreboard_split(connection->scoreboard, first, first->start + size);
    return tcp_mark_lost(connection, first);
}

/* Each duplicate ACK stands for one segment that has left the network. */
uint32_t tcp_newreno_detect_loss(struct connection *connection, struct ack_info *info,
                                 bool is_duplicate)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    const uint32_t size = connection->congestion.segment_size;
    if (!scoreboard->burst_count)
        return 0;
    if (is_duplicate) {
        const uint32_t segments =
            MAX(scoreboard->bytes[BURST_IN_FLIGHT] / size, scoreboard->burst_count - 1);
        if (scoreboard->duplicate_acks < segments && scoreboard->ca_state != CA_LOSS) {
            scoreboard->duplicate_acks++;
            info->delivered += size;
        }
        const bool is_loss = scoreboard->duplicate_acks >= DUPLICATE_THRESHOLD;
        return is_loss ? mark_head_lost(connection) : 0;
    }
    if (!info->advanced)
        return 0;
    const uint32_t counted = MIN(scoreboard->duplicate_acks, (info->advanced - 1) / size);
    info->delivered -= counted * size;
    if (scoreboard->ca_state != CA_RECOVERY) {
        scoreboard->duplicate_acks = 0;
        return 0;
    }
    scoreboard->duplicate_acks -= counted;
    return mark_head_lost(connection);
}
