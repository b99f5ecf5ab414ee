#include "gateway/tcp/relay.h"

#include <errno.h>
#include <linux/tcp.h>
#include <unistd.h>

#include "api/stack.h"
#include "gateway/udp/nat.h"

/*
 * ---- Keep-alives ----
 *
 * Passes on the guest's keep-alives. For each, the host's socket sends one of its own, and the
 * guest is answered only once the real peer has been heard. So the guest's own settings decide when
 * the path is probed and when the connection has failed.
 */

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
    guest_disarm(relay->relays->guest, &relay->probe_timer);
    stack_answer_keepalive(relay->socket);
}

static void relay_poll_keepalive(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, probe_timer);
    const uint64_t waited = sheaf_now() - relay->probed_at;
    if (is_alive(relay, waited))
        answer(relay);
    else if (waited < POLL_TIME)
        guest_arm(relay->relays->guest, timer, MIN(waited / 2, POLL_INTERVAL_MAX));
}

static void relay_pass_keepalive(struct relay *relay)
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
    guest_arm(relay->relays->guest, &relay->probe_timer, POLL_INTERVAL_MIN);
}

/* ---- A relay's start, events and end ---- */

static void serve(struct relay *relay)
{
    struct sheaf_stack *stack = relay->relays->guest->stack;
    if (relay->phase == RELAY_CONNECTING_TO_HOST) {
        relay_host_connected(relay);
        return;
    }
    if (relay->phase == RELAY_CONNECTING_TO_GUEST && relay->flow.inbound) {
        relay_check_family(relay);
        return;
    }
    stack_hold_output(stack);
    relay_to_host(relay);
    relay_to_guest(relay);
    stack_release_output(stack);
    relay_check_end(relay);
}

static void run_work(struct deferred_work *work)
{
    serve(CONTAINER_OF(work, struct relay, work));
}

static void run_queued_work(struct deferred_work *work)
{
    serve(CONTAINER_OF(work, struct relay, queued_work));
}

static void wake_on_time(struct timer *timer)
{
    relay_wake(CONTAINER_OF(timer, struct relay, timer));
}

int relay_new(struct relays *relays, const struct flow *flow, struct relay **relay)
{
    if (relays->count >= RELAYS_MAX)
        return -ENOBUFS;
    /* The remaining memory is kept for existing connections. */
    if (memory_is_tight(stack_memory(relays->guest->stack)))
        return -ENOMEM;
    if (!nat_reserve_descriptor(relays->guest->nat))
        return -EMFILE;
    struct relay *made = memory_allocate_raw(&relays->guest->memory, sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct relay){
        .relays = relays,
        .fd = -1,
        .phase = flow->inbound ? RELAY_CONNECTING_TO_GUEST : RELAY_CONNECTING_TO_HOST,
        .work.run = run_work,
        .queued_work.run = run_queued_work,
        .timer.fire = wake_on_time,
        .probe_timer.fire = relay_poll_keepalive,
        .low_water_timer.fire = relay_low_water_timed_out,
        .stall_timer.fire = relay_stalled,
        .raised_timer.fire = relay_check_raised_limit,
        .flow = *flow,
    };
    list_append(&relays->all, &made->node);
    relays->count++;
    relays->guest->shard->tcp_budget.connections++;
    fair_share_take(&relays->gateway->descriptors, relays->guest->number);
    *relay = made;
    return 0;
}

static void guest_changed(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct relay *relay = context;
    if (events & SHEAF_FAILED)
        relay->guest_error = sheaf_socket_error(socket);
    if (relay->phase != RELAY_OPEN && relay->guest_error) {
        relay_guest_refused(relay);
        return;
    }
    const bool opens_inbound = relay->phase != RELAY_OPEN && relay->flow.inbound;
    relay->phase = RELAY_OPEN;
    /* The client's request then carries the handshake's last ACK, and the server wakes once. */
    if (opens_inbound)
        relay_to_guest(relay);
    if (events & SHEAF_READABLE)
        relay_guest_has_data(relay);
    if (events & SOCKET_KEEPALIVE)
        relay_pass_keepalive(relay);
    relay_wake(relay);
}

void relay_take_guest(struct relay *relay, struct sheaf_socket *socket)
{
    relay->socket = socket;
    relay->window.socket = socket;
    window_open(&relay->relays->windows, &relay->window,
                tcp_budget_near_window(&relay->relays->guest->shard->tcp_budget));
    stack_defer_keepalives(socket);
    sheaf_socket_watch(socket, guest_changed, relay);
}

static void host_changed(struct poller_watch *watch, unsigned events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, watch);
    if (events & POLLER_FAILED)
        relay->host_hung_up = true;
    if (events & (POLLER_HALF_CLOSED | POLLER_URGENT | POLLER_FAILED))
        relay->host_reads_short = true;
    if (events & (POLLER_READABLE | POLLER_FAILED))
        relay->host_readable = true;
    if (events & (POLLER_WRITABLE | POLLER_FAILED))
        relay->host_writable = true;
    relay->relays->guest->loop->runner->next_descriptor_poll = 0;
    if (relay->phase != RELAY_CONNECTING_TO_GUEST)
        relay_wake(relay);
}

int relay_watch_host(struct relay *relay)
{
    relay->watch.ready = host_changed;
    return poller_set(relay->relays->guest->loop->poller, &relay->watch, relay->fd,
                      POLLER_READABLE | POLLER_WRITABLE | POLLER_HALF_CLOSED | POLLER_URGENT |
                          POLLER_EDGE);
}

void relay_free_if_unused(struct relay *relay)
{
    struct relays *relays = relay->relays;
    if (relay->phase != RELAY_CLOSED || relay->bytes_held)
        return;
    memory_release(&relays->guest->memory, relay, sizeof *relay);
}

void relay_close(struct relay *relay, int error)
{
    struct relays *relays = relay->relays;
    if (relays->handshake.relay == relay)
        handshake_finish(relays);
    window_close(&relays->windows, &relay->window);
    if (error)
        sheaf_abort(relay->socket);
    else
        sheaf_close(relay->socket);
    poller_remove(relays->guest->loop->poller, &relay->watch);
    if (relay->fd >= 0)
        close(relay->fd);
    flow_end(relays->gateway, &relay->flow, error);
    guest_disarm(relays->guest, &relay->timer);
    guest_disarm(relays->guest, &relay->probe_timer);
    guest_disarm(relays->guest, &relay->stall_timer);
    guest_disarm(relays->guest, &relay->raised_timer);
    guest_disarm(relays->guest, &relay->low_water_timer);
    deferred_work_cancel(&relay->work);
    deferred_work_cancel(&relay->queued_work);
    list_remove(&relay->node);
    list_remove(&relay->batch_node);
    relays->count--;
    relays->guest->shard->tcp_budget.connections--;
    relays->guest->shard->tcp_budget.for_hosts -= relay->backlog;
    relays->guest->shard->tcp_budget.in_kernel -= relay->raised_size;
    fair_share_return(&relays->gateway->descriptors, relays->guest->number);
    relay->phase = RELAY_CLOSED;
    relay_free_if_unused(relay);
}
