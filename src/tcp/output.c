/* Decides how much a connection sends now, by its windows, pacing, Nagle and the link's room. */
#include "link/offload.h"
#include "tcp/recovery.h"

/* Pacing makes up for a wake-up that is this late, and never sleeps for less than the lookahead. */
#define PACING_CREDIT (500 * MICROSECOND)
#define PACING_LOOKAHEAD (50 * MICROSECOND)

/* A busy stack adds the time of two polls to that credit. A longer poll was preempted. */
#define POLL_TIME_MAX (10 * MILLISECOND)
#define POLL_TIME_SMOOTHING 8

/* TSO deferral: while less than this fraction of the window is free, wait for more ACKs. */
#define DEFERRAL_DIVISOR 8

/* So many short messages may be queued out of turn. They cannot fill a link's backlog. */
#define SHORT_MESSAGES_MAX 32U
#define SHORT_MESSAGE_SIZE (2 * KIB)

/* Returns whole segments. One segment may always be in flight. */
static uint32_t congestion_room(const struct connection *connection)
{
    const struct congestion *congestion = &connection->congestion;
    const uint32_t in_flight = tcp_in_flight(connection);
    if (in_flight + congestion->segment_size > congestion->cwnd)
        return in_flight ? 0 : congestion->segment_size;
    const uint32_t room = congestion->cwnd - in_flight;
    return room - room % congestion->segment_size;
}

/* Returns 0 if the connection is not paced. */
static uint64_t pacing_rate(const struct connection *connection)
{
    const uint64_t rate = connection->send.delivered && !connection->options.peer_is_local
                              ? connection->congestion.pacing_rate
                              : 0;
    if (!connection->extension)
        return rate;
    const uint64_t max = connection->extension->options.max_pacing_rate;
    return max && (!rate || max < rate) ? max : rate;
}

/* Segmentation would repeat an urgent pointer, so each segment then goes by itself. */
static uint32_t extended_burst_size(const struct connection *connection)
{
    const uint64_t max_rate = connection->extension->options.max_pacing_rate;
    if (tcp_is_urgent(connection))
        return 0;
    return max_rate ? (uint32_t)MIN(max_rate / 1024, UINT32_MAX) : UINT32_MAX;
}

/*
 * BIG TCP is not for a stack with little memory, for segments so short that a frame would have too
 * many, or for a program that wants little of its data queued.
 */
bool tcp_uses_big_frames(const struct connection *connection)
{
    return connection->link_has_big_tcp &&
           LINK_BIG_FRAME_MAX <= tcp_tuned_buffer_max(connection->tcp) &&
           connection->congestion.segment_size > LINK_BIG_FRAME_MAX / GSO_SEGMENTS_MAX &&
           !RARE_OPTION(connection, unsent_low_water);
}

uint32_t tcp_burst_size(const struct connection *connection)
{
    const struct net_path *path = &connection->socket.path;
    const uint32_t size = connection->congestion.segment_size;
    const size_t frame = tcp_uses_big_frames(connection) ? LINK_BIG_FRAME_MAX : LINK_FRAME_MAX;
    uint32_t largest = (uint32_t)(frame - tcp_frame_headers(path));
    if (connection->extension)
        largest = MIN(largest, extended_burst_size(connection));
    const uint32_t goal = connection->options.peer_is_local
                              ? largest
                              : MIN(congestion_burst(&connection->congestion, largest), largest);
    return MAX(goal - goal % size, size);
}

/* A request or reply should not wait for a BIG TCP frame of every other sender. */
static bool may_skip_turn(const struct connection *connection, const struct link_queue *link)
{
    return link_has_big_tcp(link) && link->device->up && link->backlog.count < SHORT_MESSAGES_MAX &&
           !connection->scoreboard &&
           send_queue_unsent(&connection->send_queue) <= SHORT_MESSAGE_SIZE;
}

/* Senders take turns at a link that is full. */
static bool may_use_link(struct connection *connection)
{
    struct link_queue *link = connection->socket.path.link;
    if (link_has_room(link) && (connection->send.link_granted || list_is_empty(&link->waiters)))
        return true;
    if (socket_may_overfill(&connection->socket, link) || may_skip_turn(connection, link))
        return true;
    link_wait(link, &connection->waiter);
    return false;
}

void tcp_record_poll_time(struct tcp *tcp, uint64_t duration)
{
    tcp->poll_time = (tcp->poll_time * (POLL_TIME_SMOOTHING - 1) + MIN(duration, POLL_TIME_MAX)) /
                     POLL_TIME_SMOOTHING;
}

/* The first window goes at once, so that a short exchange takes no longer for pacing. */
static void pace(struct connection *connection, uint32_t sent)
{
    struct sender *send = &connection->send;
    const uint64_t rate = pacing_rate(connection);
    const uint64_t now = tcp_now(connection);
    const uint64_t credit = PACING_CREDIT + 2 * connection->tcp->poll_time;
    if (rate)
        send->paced_until = MAX(send->paced_until, now - MIN(now, credit)) + sent * SECOND / rate;
}

/* Whether TCP_CORK or Nagle's algorithm holds a short segment back. */
static bool is_short_segment_held(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    return !send->shut &&
           (send->corked ||
            (!connection->options.no_delay && after(send->small_end, send->unacknowledged))) &&
           !tcp_is_urgent(connection);
}

/* RFC 3042: each of the first two duplicate ACKs lets a segment out, and no rule delays that. */
static bool is_limited_transmit(const struct connection *connection, uint32_t room)
{
    const struct scoreboard *scoreboard = connection->scoreboard;
    const uint32_t max = (DUPLICATE_THRESHOLD - 1) * connection->congestion.segment_size;
    return scoreboard && scoreboard->ca_state == CA_OPEN && room <= max &&
           (scoreboard->duplicate_acks || within(scoreboard->bytes[BURST_SACKED], 1, max));
}

/* Pacing delays neither a limited transmit nor a fast retransmit. */
static bool is_paced(const struct connection *connection, uint32_t room)
{
    const struct scoreboard *scoreboard = connection->scoreboard;
    return !is_limited_transmit(connection, room) &&
           !(scoreboard && scoreboard->ca_state == CA_RECOVERY && !scoreboard->prr_out);
}

/* How much new data to send, at most `limit`. */
static uint32_t new_length(struct connection *connection, uint32_t limit, uint32_t goal)
{
    const uint32_t size = connection->congestion.segment_size;
    const size_t unsent = send_queue_unsent(&connection->send_queue);
    const uint32_t room = tcp_usable_window(connection);
    const uint32_t length = (uint32_t)MIN(unsent, MIN(room, limit));
    const uint32_t whole = length - length % size;
    if (length == unsent)
        return is_short_segment_held(connection) ? whole : length;
    if (!connection->scoreboard)
        return whole || tcp_awaits_larger_window(connection) ? whole : length;
    const bool is_congestion_limited = limit < goal && length == limit;
    const uint32_t window = MIN(connection->congestion.cwnd, connection->send.window);
    const bool can_wait = connection->scoreboard->ca_state == CA_OPEN &&
                          length < MIN(goal, window / DEFERRAL_DIVISOR) &&
                          !is_limited_transmit(connection, length);
    connection->send.cwnd_limited_now = connection->send.cwnd_limited_now || is_congestion_limited;
    return can_wait ? 0 : whole;
}

/* The first burst is resent even into a closed window, as a probe. */
static struct burst *next_lost(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    struct burst *lost = connection->scoreboard
                             ? LIST_FIRST_OF(&connection->scoreboard->lost, struct burst, queue)
                             : NULL;
    return lost && lost->start - send->unacknowledged < MAX(send->window, 1U) ? lost : NULL;
}

/* Linux drops all of a segment that ends past its window, which it may have shrunk. */
static uint32_t resend_length(const struct connection *connection, const struct burst *lost,
                              uint32_t limit)
{
    const struct sender *send = &connection->send;
    const uint32_t size = connection->congestion.segment_size;
    const uint32_t room = send->window ? send->window - (lost->start - send->unacknowledged) : size;
    if (room >= burst_length(lost))
        return limit;
    return MIN(limit, room < size ? room : room - room % size);
}

/* Sends one burst if it may, and returns whether it did. */
static bool send_burst(struct connection *connection)
{
    struct burst *lost = next_lost(connection);
    if (!lost && !send_queue_unsent(&connection->send_queue))
        return false;
    const uint32_t room = congestion_room(connection);
    if (!room) {
        connection->send.cwnd_limited_now = true;
        return false;
    }
    const uint32_t goal = tcp_burst_size(connection);
    const uint32_t limit = MIN(room, goal);
    const uint32_t length =
        lost ? resend_length(connection, lost, limit) : new_length(connection, limit, goal);
    if (!length)
        return false;
    const uint64_t paced_until = connection->send.paced_until;
    if (paced_until > tcp_now(connection) + PACING_LOOKAHEAD && is_paced(connection, room)) {
        tcp_set_deadline(connection, DEADLINE_OUTPUT, paced_until - PACING_LOOKAHEAD);
        /* RFC 9002, 7.8. Where timers run late, the window would otherwise never grow. */
        connection->send.cwnd_limited_now |=
            MIN(send_queue_unsent(&connection->send_queue), tcp_usable_window(connection)) >= room;
        return false;
    }
    if (!may_use_link(connection))
        return false;
    const uint32_t probe = lost ? 0 : tcp_mtu_probe_length(connection);
    uint32_t sent = 0;
    if (lost)
        sent = tcp_retransmit(connection, lost, length);
    else if (probe && probe <= tcp_usable_window(connection))
        sent = tcp_send_new(connection, probe, true);
    else
        sent = tcp_send_new(connection, length, false);
    if (!sent)
        tcp_retry_output_later(connection);
    pace(connection, sent);
    return sent > 0;
}

/* A FIN alone adds nothing to congestion, so it waits only for the peer's window and the link. */
static bool send_lone_fin(struct connection *connection)
{
    if (!tcp_has_unsent(connection) || send_queue_unsent(&connection->send_queue) ||
        !tcp_usable_window(connection) || !may_use_link(connection))
        return false;
    if (tcp_send_new(connection, 0, false))
        return true;
    tcp_retry_output_later(connection);
    return false;
}

static enum send_limit send_limit(const struct connection *connection)
{
    const size_t unsent = send_queue_unsent(&connection->send_queue);
    if (!unsent)
        return connection->send.wants_room && connection->scoreboard ? LIMIT_BUFFER : LIMIT_NONE;
    if (tcp_usable_window(connection) >= MIN(unsent, connection->congestion.segment_size))
        return LIMIT_NONE;
    return connection->scoreboard ? LIMIT_WINDOW : LIMIT_CLOSED_WINDOW;
}

static void record_flight(struct connection *connection)
{
    struct sender *send = &connection->send;
    const uint32_t in_flight = tcp_in_flight(connection);
    send->round_flight = MAX(send->round_flight, in_flight);
    send->peak_flight = MAX(send->peak_flight, in_flight);
    tcp_schedule_loss_probe(connection);
    if (RARE_OPTION(connection, unsent_low_water))
        tcp_notify_send_room(connection);
}

/* Whether no rule of send_burst() could hold the unsent data back, whatever the time is. */
static bool is_lone_message(const struct connection *connection, size_t length)
{
    const struct sender *send = &connection->send;
    return !connection->scoreboard && length > 0 &&
           length <= MIN(connection->congestion.segment_size, send->window) && !send->corked &&
           !connection->extension && !connection->peer_is_gone &&
           send->paced_until <= tcp_now(connection) + PACING_LOOKAHEAD;
}

bool tcp_send_lone_message(struct tcp *tcp, time_updater *update_time)
{
    struct connection *connection = LIST_FIRST_OF(&tcp->due, struct connection, due);
    if (!connection || list_last(&tcp->due) != &connection->due ||
        connection->state != STATE_ESTABLISHED || !tcp_resolve_path(connection))
        return false;
    const size_t length = send_queue_unsent(&connection->send_queue);
    const struct link_queue *link = connection->socket.path.link;
    /* An impairment would count its delay from the old time. */
    if (!is_lone_message(connection, length) || !link->device->worth_spinning || link->impairment ||
        !link_has_room(link) || !list_is_empty(&link->waiters))
        return false;
    const uint32_t sent = tcp_send_new_at_once(connection, (uint32_t)length, update_time);
    if (!sent)
        return false;
    pace(connection, sent);
    record_flight(connection);
    return true;
}

static void send_data(struct connection *connection)
{
    struct sender *send = &connection->send;
    bool sent = false;
    while (send_burst(connection) || send_lone_fin(connection))
        sent = true;
    if (sent)
        record_flight(connection);
    const uint32_t in_flight = tcp_in_flight(connection);
    if (send_queue_unsent(&connection->send_queue) || send->wants_room || send->limit)
        tcp_change_limit(connection, send_limit(connection));
    if (!send_queue_unsent(&connection->send_queue) && in_flight < connection->congestion.cwnd &&
        !next_lost(connection))
        send->app_limited_until = MAX(send->delivered + in_flight, 1);
}

void tcp_output(struct connection *connection)
{
    struct sender *send = &connection->send;
    if (connection->peer_is_gone && tcp_close_for_lost_peer(connection))
        return;
    const bool has_route = tcp_resolve_path(connection);
    if (is_synchronized(connection)) {
        if (has_route)
            send_data(connection);
        if (connection->receive.ack_pending || connection->receive.sack_pending)
            tcp_send_ack(connection);
    } else if (has_route && send->syn_pending && may_use_link(connection)) {
        tcp_send_syn(connection);
    }
    send->link_granted = false;
    /* This timer retries whatever holds the data back, so it is also the persist timer. */
    if (connection->deadlines[DEADLINE_RETRANSMIT] == NEVER && tcp_waits_to_send(connection)) {
        send->waiting_since = tcp_now(connection);
        tcp_restart_retransmit(connection);
    }
}
