/* Handles a connection's timers: retransmission, persist, delayed ACK, pacing and keep-alive. */
#include "tcp/recovery.h"

#include <errno.h>

#define BACKOFF_MAX 10
#define OVERRIDE_TIMEOUT (200 * MILLISECOND) /* of a cork, and of the wait for a larger window */
#define HALF_OPEN_TIMEOUT (63 * SECOND)
#define DATA_TIMEOUT (900 * SECOND)
#define ORPHAN_FIN_WAIT_2 (60 * SECOND)
#define MANY_ORPHANS 16384 /* with more, FIN-WAIT-2 lasts only a second */
#define PAUSE_MIN SECOND
#define TIMEOUTS_BEFORE_BLACK_HOLE 2
#define LINEAR_RETRIES 6
#define THIN_SEGMENTS 4

uint64_t tcp_deferred_until(const struct connection *connection)
{
    return connection->send.waiting_since + connection->options.defer_accept_seconds * SECOND;
}

static uint64_t timeout_max(const struct connection *connection)
{
    return connection->options.rto_max_milliseconds * MILLISECOND;
}

/* How long the first SYN and the application's number of retries take, or else `usual`. */
static uint64_t handshake_timeout(const struct connection *connection, uint64_t usual)
{
    uint64_t total = 0;
    if (!connection->options.syn_retries)
        return usual;
    for (unsigned i = 0; i <= connection->options.syn_retries; i++)
        total += MIN(SECOND << MIN(i, BACKOFF_MAX), timeout_max(connection));
    return total;
}

static uint64_t abort_deadline(const struct connection *connection)
{
    uint64_t limit = connection->options.user_timeout;
    if (connection->owner == OWNER_SYN_QUEUE)
        return tcp_deferred_until(connection) + handshake_timeout(connection, HALF_OPEN_TIMEOUT);
    if (is_handshaking(connection))
        limit = limit ? MIN(limit, handshake_timeout(connection, limit))
                      : handshake_timeout(connection, CONNECT_TIMEOUT);
    return connection->send.waiting_since + (limit ? limit : DATA_TIMEOUT);
}

static bool backs_off(const struct connection *connection)
{
    return !RARE_OPTION(connection, linear_timeouts) || !connection->scoreboard ||
           connection->send.retries > LINEAR_RETRIES ||
           connection->send_queue.sent >=
               THIN_SEGMENTS * (size_t)connection->congestion.segment_size;
}

static uint64_t next_timeout(const struct connection *connection)
{
    if (!connection->scoreboard && connection->send.window && is_synchronized(connection))
        return OVERRIDE_TIMEOUT;
    const uint64_t timeout = MIN(tcp_retransmit_timeout(connection), timeout_max(connection));
    return MIN(timeout << connection->send.backoff, timeout_max(connection));
}

void tcp_restart_retransmit(struct connection *connection)
{
    const uint64_t when = tcp_now(connection) + next_timeout(connection);
    tcp_set_deadline(connection, DEADLINE_RETRANSMIT, MIN(when, abort_deadline(connection)));
}

static void time_out(struct connection *connection)
{
    const int error = connection->soft_error ? connection->soft_error : -ETIMEDOUT;
    if (is_handshaking(connection))
        connection_close(connection, error);
    else
        connection_abort(connection, error);
}

static void count_retry(struct sender *send)
{
    if (send->retries < UINT8_MAX)
        send->retries++;
    if (send->backoff < BACKOFF_MAX)
        send->backoff++;
}

/* While the peer is paused, only a timeout that the application has set can expire. */
static bool extend_timeout_if_paused(struct connection *connection)
{
    if (!net_path_is_paused(connection->tcp->net, &connection->socket.path))
        return false;
    connection->send.timed_out_in_pause = true;
    if (!connection->options.user_timeout &&
        !(connection->options.syn_retries && connection->state == STATE_SYN_SENT))
        connection->send.waiting_since = tcp_now(connection);
    return true;
}

static void retransmit(struct connection *connection)
{
    struct sender *send = &connection->send;
    if (connection->state == STATE_SYN_HELD) {
        connection_close(connection, -ETIMEDOUT);
        return;
    }
    if (!is_handshaking(connection) && !connection->scoreboard && !tcp_waits_to_send(connection))
        return;
    const bool is_paused = extend_timeout_if_paused(connection);
    if (tcp_now(connection) >= abort_deadline(connection)) {
        time_out(connection);
        return;
    }
    if (is_handshaking(connection)) {
        /* A SYN that still waits for its link has not been lost. */
        if (!send->syn_pending)
            count_retry(send);
        send->syn_pending = true;
    } else if (is_paused && send->retries && (connection->scoreboard || !send->window)) {
        /* One retransmission is always made, in case the link is wrong about the pause. */
        send->backoff = BACKOFF_MAX;
    } else if (connection->scoreboard) {
        connection->timeouts++;
        tcp_count(connection->tcp, EVENT_TCP_TIMEOUTS);
        tcp_enter_loss(connection);
        count_retry(send);
        send->backoff = backs_off(connection) ? send->backoff : 0;
        if (send->window && send->retries % TIMEOUTS_BEFORE_BLACK_HOLE == 0)
            tcp_suspect_black_hole(connection);
    } else if (!send->window) {
        tcp_count(connection->tcp, EVENT_TCP_WINDOW_PROBES);
        tcp_send_probe(connection);
        connection->receive.ack_pending |= tcp_is_urgent(connection);
        count_retry(send);
    } else {
        send->corked = false;
        tcp_override_silly_window(connection);
    }
    tcp_restart_retransmit(connection);
}

static void on_rack_tlp_timer(struct connection *connection)
{
    if (!connection->scoreboard)
        return;
    if (!connection->scoreboard->reorder_timer) {
        tcp_send_loss_probe(connection);
        return;
    }
    const struct ack_info info = {.lost = tcp_rack_detect_loss(connection)};
    tcp_try_enter_recovery(connection, &info, false);
    tcp_prr_update(connection, &info);
}

static bool waits_for_fin_alone(const struct connection *connection)
{
    return connection->state == STATE_FIN_WAIT_2 && connection->owner == OWNER_ORPHAN_LIST;
}

static uint64_t fin_timeout(const struct connection *connection)
{
    const uint64_t chosen = RARE_OPTION(connection, fin_timeout);
    const uint64_t timeout = chosen == NEVER ? 0 : chosen ? chosen : ORPHAN_FIN_WAIT_2;
    return connection->tcp->orphans.count > MANY_ORPHANS ? MIN(timeout, SECOND) : timeout;
}

void tcp_restart_keepalive(struct connection *connection)
{
    uint64_t when = NEVER;
    if (waits_for_fin_alone(connection))
        when = tcp_now(connection) + fin_timeout(connection);
    else if (connection->options.keepalive && is_synchronized(connection))
        when = connection->receive.last_ack_at + connection->options.keepalive;
    tcp_set_deadline(connection, DEADLINE_KEEPALIVE, when);
}

/* As on Linux, a user timeout takes the place of the probe count. */
static bool has_probed_enough(const struct connection *connection)
{
    const struct tcp_sockopts *options = &connection->options;
    if (!options->user_timeout)
        return connection->send.retries >= options->keepalive_probes;
    return connection->send.retries &&
           tcp_now(connection) - connection->receive.last_ack_at >= options->user_timeout;
}

static void keep_alive(struct connection *connection)
{
    const struct tcp_sockopts *options = &connection->options;
    const uint64_t now = tcp_now(connection);
    if (waits_for_fin_alone(connection)) {
        if (RARE_OPTION(connection, fin_timeout) == NEVER)
            tcp_send_reset(connection);
        connection_close(connection, -ETIMEDOUT);
    } else if (connection->scoreboard || tcp_has_unsent(connection)) {
        tcp_set_deadline(connection, DEADLINE_KEEPALIVE, now + options->keepalive);
    } else if (now < connection->receive.last_ack_at + options->keepalive) {
        tcp_restart_keepalive(connection);
    } else if (!options->user_timeout && extend_timeout_if_paused(connection)) {
        connection->send.retries = 0;
        tcp_set_deadline(connection, DEADLINE_KEEPALIVE, now + options->keepalive);
    } else if (has_probed_enough(connection)) {
        time_out(connection);
    } else {
        if (connection->send.retries < UINT8_MAX)
            connection->send.retries++;
        tcp_send_probe(connection);
        tcp_set_deadline(connection, DEADLINE_KEEPALIVE, now + options->keepalive_interval);
    }
}

static void expire(struct connection *connection, enum deadline which)
{
    if (which == DEADLINE_RETRANSMIT) {
        retransmit(connection);
    } else if (which == DEADLINE_RACK_TLP) {
        on_rack_tlp_timer(connection);
    } else if (which == DEADLINE_DELAYED_ACK) {
        connection->receive.ping_pong = false;
        connection->receive.ack_pending = true;
    } else if (which == DEADLINE_OUTPUT) {
        tcp_notify_send_room(connection);
    } else {
        keep_alive(connection);
    }
    tcp_schedule(connection);
}

void tcp_timer_fire(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    const uint64_t now = tcp_now(connection);
    /* While this process was stopped it sent nothing, so that does not count against the peer. */
    const uint64_t late = now - MIN(connection->deadlines[DEADLINE_RETRANSMIT], now);
    if (late >= PAUSE_MIN)
        connection->send.waiting_since = MIN(connection->send.waiting_since + late, now);
    for (enum deadline which = 0; which < DEADLINE_COUNT; which++) {
        if (connection->deadlines[which] <= now) {
            connection->deadlines[which] = NEVER;
            expire(connection, which);
        }
    }
    uint64_t next = NEVER;
    for (size_t i = 0; i < DEADLINE_COUNT; i++)
        next = MIN(next, connection->deadlines[i]);
    timer_arm(&connection->tcp->runtime->timers, timer, next);
}
