/*
 * Passes on the guest's keep-alives. For each, the host's socket sends one of its own, and the
 * guest is answered only once the real peer has been heard. So the guest's own settings decide when
 * the path is probed and when the connection has failed.
 */
#include <linux/tcp.h>

#include "gateway/tcp/relay.h"

/* Linux's maxima, which keep the host from repeating a probe and from timing out by itself. */
#define INTERVAL_MAX_SECONDS 32767
#define PROBES_MAX 127

/* The host probes only after a second of silence, and a peer answers at most twice in one. */
#define IDLE_SECONDS 1
#define RECENT (500 * MILLISECOND)

/* No event reports the answer, so the socket is polled at growing intervals. */
#define POLL_INTERVAL_MIN (10 * MILLISECOND)
#define POLL_INTERVAL_MAX SECOND
#define POLL_TIME (10 * SECOND)

#define STATE_CLOSED 7 /* TCP_CLOSE, whose header clashes with <linux/tcp.h> */

/* As on Linux, a connection with data to deliver is left to its retransmissions and probes. */
static bool is_alive(const struct relay *relay, uint64_t waited)
{
    struct tcp_info info;
    if (!host_socket_tcp_info(relay->fd, &info))
        return true;
    const uint64_t silence = MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * MILLISECOND;
    return silence < waited + RECENT || info.tcpi_unacked || info.tcpi_notsent_bytes ||
           info.tcpi_state == STATE_CLOSED;
}

static void answer(struct relay *relay)
{
    if (relay->probed_at && relay->fd >= 0)
        host_socket_set(relay->fd, SOL_SOCKET, SO_KEEPALIVE, 0);
    relay->probed_at = 0;
    gateway_disarm(relay->relays->gateway, &relay->probe_timer);
    stack_answer_keepalive(relay->socket);
}

void relay_poll_keepalive(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, probe_timer);
    const uint64_t waited = sheaf_now() - relay->probed_at;
    if (is_alive(relay, waited))
        answer(relay);
    else if (waited < POLL_TIME)
        gateway_arm(relay->relays->gateway, timer, MIN(waited / 2, POLL_INTERVAL_MAX));
}

void relay_pass_keepalive(struct relay *relay)
{
    const uint64_t now = sheaf_now();
    const bool is_polling = timer_is_armed(&relay->probe_timer);
    if (is_alive(relay, is_polling ? now - relay->probed_at : 0)) {
        answer(relay);
        return;
    }
    if (now - relay->probed_at < RECENT)
        return;
    host_socket_set(relay->fd, IPPROTO_TCP, TCP_KEEPINTVL, INTERVAL_MAX_SECONDS);
    host_socket_set(relay->fd, IPPROTO_TCP, TCP_KEEPCNT, PROBES_MAX);
    host_socket_set(relay->fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    /* This comes last, because setting it starts the timer from the peer's latest segment. */
    host_socket_set(relay->fd, IPPROTO_TCP, TCP_KEEPIDLE, IDLE_SECONDS);
    relay->probed_at = now;
    gateway_arm(relay->relays->gateway, &relay->probe_timer, POLL_INTERVAL_MIN);
}
