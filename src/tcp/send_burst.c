/* Sends or retransmits one burst by reference, and records it in the scoreboard. */
#include "tcp/recovery.h"

/*
 * Shortens a burst to what the link can take in one frame; the header needs one DMA segment. If the
 * data is so fragmented that half an MSS does not fit, the driver had better defragment it.
 */
static uint32_t fit_to_link(const struct connection *connection, struct cursor from,
                            uint32_t length)
{
    const struct net_path *path = &connection->socket.path;
    const uint32_t size = connection->congestion.segment_size;
    const unsigned large_frames = ip_is_v4(&path->remote) ? LINK_TSO_IPV4 : LINK_TSO_IPV6;
    struct dma_limits limits = path->link->device->caps.dma;
    if (length <= size / 2 || limits.segments < 2)
        return length;
    if (!(path->link->device->caps.offloads & large_frames) && length > size)
        return length;
    limits.segments--;
    const size_t headers = tcp_frame_headers(path);
    const size_t max = MAX(limits.total - MIN(headers, limits.total), size);
    const uint32_t fit = (uint32_t)dma_fit(&limits, from, MIN(length, max));
    if (fit == length)
        return length;
    if (fit >= size)
        return fit - fit % size;
    return fit >= size / 2 ? fit : MIN(length, size);
}

static void start_scoreboard(struct connection *connection, struct scoreboard *scoreboard)
{
    struct congestion *congestion = &connection->congestion;
    struct sender *send = &connection->send;
    const uint64_t now = tcp_now(connection);
    scoreboard_init(scoreboard, &connection->tcp->bursts, send->next, now);
    connection->scoreboard = scoreboard;
    connection->busy_time -= now;
    congestion->algorithm->resume(congestion, now - send->sent_at,
                                  tcp_retransmit_timeout(connection));
    send->waiting_since = now;
    send->retries = 0;
    tcp_restart_retransmit(connection);
}

/* Data that we send soon after the peer's is a reply, and the next ACK can ride on one too. */
static void detect_ping_pong(struct connection *connection)
{
    struct receiver *receive = &connection->receive;
    if (receive->acknowledged != receive->next ||
        (connection->bytes_received && tcp_now(connection) - receive->last_data_at < DELAYED_ACK))
        receive->ping_pong = true;
}

/* `update_time` is as for tcp_send_lone_message(), or NULL to leave the frame queued. */
static ALWAYS_INLINE uint32_t send_new(struct connection *connection, uint32_t length,
                                       bool probes_mtu, time_updater *update_time)
{
    struct tcp *tcp = connection->tcp;
    struct sender *send = &connection->send;
    struct scoreboard *scoreboard = connection->scoreboard ? NULL : slab_get(&tcp->scoreboards);
    struct burst *burst = scoreboard || connection->scoreboard ? slab_get(&tcp->bursts) : NULL;
    struct cursor end = send_queue_next(&connection->send_queue);
    if (!probes_mtu)
        length = fit_to_link(connection, end, length);
    const bool ends_stream = send->shut && length == send_queue_unsent(&connection->send_queue);
    if (burst) {
        *burst = (struct burst){.start = send->next,
                                .end = send->next + length + ends_stream,
                                .mark = end,
                                .probes_mtu = probes_mtu};
        detect_ping_pong(connection);
    }
    if (!burst || !tcp_send_data_segment(connection, burst, length, &end)) {
        if (burst)
            slab_put(&tcp->bursts, burst);
        if (scoreboard)
            slab_put(&tcp->scoreboards, scoreboard);
        return 0;
    }
    if (update_time) {
        link_flush(connection->socket.path.link);
        update_time(tcp->runtime);
    }
    if (scoreboard)
        start_scoreboard(connection, scoreboard);
    if (probes_mtu)
        tcp_mtu_probe_sent(connection, length);
    tcp_stamp_burst(connection, burst);
    scoreboard_append(connection->scoreboard, burst);
    send_queue_advance(&connection->send_queue, length, end);
    send->next = burst->end;
    send->fin_sent = ends_stream;
    send->overridden = false;
    if (length % connection->congestion.segment_size && !probes_mtu)
        send->small_end = burst->end;
    return burst_length(burst);
}

uint32_t tcp_send_new(struct connection *connection, uint32_t length, bool probes_mtu)
{
    return send_new(connection, length, probes_mtu, NULL);
}

uint32_t tcp_send_new_at_once(struct connection *connection, uint32_t length,
                              time_updater *update_time)
{
    return send_new(connection, length, false, update_time);
}

static uint32_t data_length(const struct connection *connection, const struct burst *burst)
{
    return burst_length(burst) - (connection->send.fin_sent && burst->end == connection->send.next);
}

uint32_t tcp_retransmit(struct connection *connection, struct burst *burst, uint32_t length)
{
    const uint32_t size = connection->congestion.segment_size;
    length = fit_to_link(connection, burst->mark, MIN(length, data_length(connection, burst)));
    if (length < data_length(connection, burst) &&
        !scoreboard_split(connection->scoreboard, burst, burst->start + length))
        return 0;
    struct burst again = *burst;
    struct cursor end = burst->mark;
    again.resent = true;
    again.probes_mtu = false;
    if (!tcp_send_data_segment(connection, &again, length, &end))
        return 0;
    const uint32_t segments = MAX((length + size - 1) / size, 1U);
    connection->retransmits += segments;
    tcp_rare_counters(connection)->bytes_retransmitted += length;
    connection->tcp->runtime->counters.events[EVENT_TCP_RETRANSMITS] += segments;
    tcp_undo_on_retransmit(connection, burst_length(burst));
    tcp_stamp_burst(connection, burst);
    scoreboard_mark_resent(connection->scoreboard, burst);
    if (burst->start == connection->send.unacknowledged)
        tcp_restart_retransmit(connection);
    return burst_length(burst);
}
