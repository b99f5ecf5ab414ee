/*
 * Derives the segment size from the path MTU, which it learns from ICMP (RFC 1191, RFC 8201) or,
 * after a black hole, by probing (RFC 4821).
 */
#include "tcp/internal.h"

#define SAFE_MTU 1280
#define LAST_RESORT_MTU_IPV4 576
#define SEARCH_PRECISION 32
#define SEARCH_PAUSE_SECONDS 600
#define PROBE_FOLLOWERS 3 /* segments after an MTU probe, whose arrival shows its loss */
#define HALVED_SEGMENT_MIN 536U

static uint32_t header_overhead(const struct connection *connection)
{
    return (uint32_t)ip_header_size(&connection->socket.path.remote) + TCP_HEADER_SIZE +
           (connection->uses_timestamps ? TCP_TIMESTAMPS_SIZE : 0);
}

/* The MSS comes from the link's MTU and not the path's, since the return path may differ. */
uint16_t tcp_advertised_mss(const struct net_path *path, const struct tcp_sockopts *options)
{
    const size_t mss = net_path_link_mtu(path) - ip_header_size(&path->remote) - TCP_HEADER_SIZE;
    return (uint16_t)(options->max_segment ? MIN(mss, options->max_segment) : mss);
}

/* The largest packet that the path's known MTU, the peer and the application allow. */
static uint32_t mtu_ceiling(const struct connection *connection)
{
    const struct net_path *path = &connection->socket.path;
    const uint32_t limit = connection->options.max_segment;
    const uint32_t mss = limit ? MIN(limit, connection->send.peer_mss) : connection->send.peer_mss;
    return MIN(path->mtu, mss + (uint32_t)ip_header_size(&path->remote) + TCP_HEADER_SIZE);
}

static uint32_t working_mtu(const struct connection *connection)
{
    const uint32_t works = connection->mtu_search.works;
    return works ? MIN(works, mtu_ceiling(connection)) : mtu_ceiling(connection);
}

/* Two segments must fit the peer's window, or each one would wait for a delayed ACK. */
void tcp_update_segment_size(struct connection *connection)
{
    struct congestion *congestion = &connection->congestion;
    const uint32_t half_window = MAX(connection->send.largest_window / 2, HALVED_SEGMENT_MIN);
    const uint32_t size = MIN(working_mtu(connection) - header_overhead(connection), half_window);
    if (size > congestion->segment_size && congestion->segment_size)
        congestion->cwnd = MAX(congestion->cwnd, 2 * size);
    congestion->segment_size = size;
    connection->mtu = connection->socket.path.mtu;
}

bool tcp_resolve_path(struct connection *connection)
{
    const int error = net_path_resolve(connection->tcp->net, &connection->socket.path);
    connection->link_has_big_tcp = !error && link_has_big_tcp(connection->socket.path.link);
    if (error)
        connection->soft_error = (int16_t)error;
    else if (connection->mtu != connection->socket.path.mtu && is_synchronized(connection))
        tcp_update_segment_size(connection);
    return !error;
}

/* What was too big is sent again at once, and is no sign of congestion. */
void tcp_handle_too_big(struct connection *connection, uint32_t mtu)
{
    struct net_path *path = &connection->socket.path;
    const uint32_t previous_size = connection->congestion.segment_size;
    if (!connection->scoreboard || !tcp_resolve_path(connection) ||
        socket_ip_options(&connection->socket, &path->remote)->fragmentation &
            FRAGMENTATION_IGNORE_ICMP)
        return;
    if (mtu < path->mtu)
        net_path_lower_mtu(connection->tcp->net, path, mtu);
    if (!tcp_resolve_path(connection) || connection->congestion.segment_size >= previous_size)
        return;
    LIST_EACH (node, &connection->scoreboard->in_flight) {
        struct burst *burst = CONTAINER_OF(node, struct burst, queue);
        if (burst_length(burst) > connection->congestion.segment_size)
            scoreboard_mark_lost(connection->scoreboard, burst);
    }
    connection->mtu_search.probing = 0;
    tcp_schedule(connection);
}

void tcp_suspect_black_hole(struct connection *connection)
{
    struct mtu_search *search = &connection->mtu_search;
    const uint32_t mtu = working_mtu(connection);
    const bool can_go_lower = mtu <= SAFE_MTU && ip_is_v4(&connection->socket.path.remote);
    const uint32_t lower = can_go_lower ? LAST_RESORT_MTU_IPV4 : SAFE_MTU;
    const uint32_t stuck = burst_length(burst_of(connection->scoreboard->bursts.first));
    if (lower >= mtu || stuck + header_overhead(connection) <= lower)
        return;
    *search = (struct mtu_search){.works = (uint16_t)lower};
    tcp_update_segment_size(connection);
}

/* The first probe tries the full size, so mistaking packet loss for a black hole costs little. */
uint32_t tcp_mtu_probe_length(struct connection *connection)
{
    const struct mtu_search *search = &connection->mtu_search;
    const struct scoreboard *scoreboard = connection->scoreboard;
    if (!search->works || search->probing || (scoreboard && scoreboard->ca_state != CA_OPEN) ||
        before(tcp_second(connection), search->resume_second))
        return 0;
    const uint32_t ceiling = mtu_ceiling(connection);
    const uint32_t mtu =
        search->fails ? MIN((search->works + search->fails) / 2U, ceiling) : ceiling;
    const uint32_t length = mtu - header_overhead(connection);
    const uint32_t needed = length + PROBE_FOLLOWERS * connection->congestion.segment_size;
    const bool can_tell = send_queue_unsent(&connection->send_queue) >= needed &&
                          MIN(connection->congestion.cwnd, connection->send.window) >= needed;
    return mtu > search->works && can_tell ? length : 0;
}

void tcp_mtu_probe_sent(struct connection *connection, uint32_t length)
{
    connection->mtu_search.probing = (uint16_t)(length + header_overhead(connection));
}

void tcp_mtu_probe_ended(struct connection *connection, bool arrived)
{
    struct mtu_search *search = &connection->mtu_search;
    if (!search->probing)
        return;
    *(arrived ? &search->works : &search->fails) = search->probing;
    search->probing = 0;
    if (search->works >= mtu_ceiling(connection)) {
        *search = (struct mtu_search){0};
    } else if (search->fails && search->fails - search->works <= SEARCH_PRECISION) {
        search->fails = 0;
        search->resume_second = tcp_second(connection) + SEARCH_PAUSE_SECONDS;
    }
    tcp_update_segment_size(connection);
}
