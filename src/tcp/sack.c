/* Processes the SACK blocks (RFC 2018) and DSACK blocks (RFC 2883) that the peer sends. */
#include "tcp/recovery.h"

/* These keep a peer from splitting the scoreboard much finer than into segments. */
#define SPARE_BURSTS 256
#define SMALLEST_MEAN_BURST 64

static bool contains(struct sack_block outer, struct sack_block inner)
{
    return within(inner.start, outer.start, outer.end) && within(inner.end, inner.start, outer.end);
}

void tcp_process_dsack(struct connection *connection, const struct tcp_header *header)
{
    struct sender *send = &connection->send;
    const struct sack_block block = header->sacks[0];
    const bool is_duplicate = !after(block.end, header->ack) ||
                              (header->sack_count > 1 && contains(header->sacks[1], block));
    if (!is_duplicate || !before(block.start, block.end) || after(block.end, send->next))
        return;
    tcp_rare_counters(connection)->dsacks++;
    if (send->tail_probe_pending && block.end == send->tail_probe_end)
        send->tail_probe_pending = false;
    else
        tcp_rack_widen_reorder_window(connection);
    tcp_undo_on_dsack(connection, block);
}

static struct burst *split(struct connection *connection, struct burst *burst, uint32_t at)
{
    const uint32_t outstanding = connection->send.next - connection->send.unacknowledged;
    if (connection->scoreboard->burst_count > SPARE_BURSTS + outstanding / SMALLEST_MEAN_BURST)
        return NULL;
    return scoreboard_split(connection->scoreboard, burst, at);
}

/*
 * A SACK for part of a segment shows neither that the segment has arrived nor that older ones are
 * lost. A peer may leave out the FIN's sequence number, though.
 */
static bool is_partial_segment(const struct burst *burst, struct sack_block block,
                               uint32_t segment_size)
{
    return block.end - block.start < segment_size && burst->state != BURST_SACKED &&
           !after(block.end, burst->end) &&
           ((block.start - burst->start) % segment_size || burst->end - block.end > 1);
}

/* Returns false if a part of the block could not be recorded. */
static bool mark_block(struct connection *connection, struct ack_info *info,
                       struct sack_block block)
{
    struct burst *burst = scoreboard_find(connection->scoreboard, block.start);
    if (is_partial_segment(burst, block, connection->congestion.segment_size))
        return false;
    if (burst->state != BURST_SACKED && burst->start != block.start) {
        burst = split(connection, burst, block.start);
        if (!burst)
            return false;
    }
    for (; burst && before(burst->start, block.end); burst = burst_of(tree_next(&burst->node))) {
        if (burst->state == BURST_SACKED)
            continue;
        if (after(burst->end, block.end) && !split(connection, burst, block.end))
            return false;
        tcp_mark_delivered(connection, info, burst, burst->end);
        burst = scoreboard_mark_sacked(connection->scoreboard, burst);
    }
    return true;
}

static bool is_known(const struct scoreboard *scoreboard, struct sack_block block)
{
    for (size_t i = 0; i < SACK_CACHE_SIZE; i++) {
        if (contains(scoreboard->sack_cache[i], block))
            return true;
    }
    return false;
}

void tcp_process_sacks(struct connection *connection, struct ack_info *info)
{
    const struct tcp_header *header = &info->segment->header;
    const struct sack_block outstanding = {connection->send.unacknowledged, connection->send.next};
    struct sack_block recorded[SACK_CACHE_SIZE] = {0};
    /* Oldest first, so that bursts are seen in about the order that they arrived. */
    for (size_t i = header->sack_count; i-- > 0;) {
        const struct sack_block block = header->sacks[i];
        if (block.start == block.end || !contains(outstanding, block))
            continue;
        if ((is_known(connection->scoreboard, block) || mark_block(connection, info, block)) &&
            i < SACK_CACHE_SIZE)
            recorded[i] = block;
    }
    memcpy(connection->scoreboard->sack_cache, recorded, sizeof recorded);
}
