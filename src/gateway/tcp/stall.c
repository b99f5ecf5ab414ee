/* What becomes of the guest's bytes while the host's socket is full. budget.h has the reasons. */
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "gateway/tcp/relay.h"

/* A host's socket queues this much beyond what is in flight. More would fall out of the cache. */
#define BULK_UNSENT_MAX (256 * KIB)
#define UNSENT_MAX (32 * KIB)

#define STALL_TIME (100 * MILLISECOND)

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72 /* Linux 5.15 */
#endif

static void set_unsent_max(int fd, int size)
{
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &size, sizeof size);
}

void relay_limit_unsent(struct relay *relay)
{
    relay->limited = true;
    set_unsent_max(relay->fd, relay->window.is_bulk ? BULK_UNSENT_MAX : UNSENT_MAX);
}

/* Setting the size ends the kernel's tuning of it, so that is turned on again. */
static bool enlarge_send_buffer(int fd, size_t length)
{
    static const int unlocked = 0;
    int size = 0;
    socklen_t size_length = sizeof size;
    if (setsockopt(fd, SOL_SOCKET, SO_BUF_LOCK, &unlocked, sizeof unlocked) ||
        getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, &size_length))
        return false;
    size = size / 2 + (int)length; /* the kernel doubles it */
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    return setsockopt(fd, SOL_SOCKET, SO_BUF_LOCK, &unlocked, sizeof unlocked) == 0;
}

static void set_paused(struct relay *relay, bool paused)
{
    if (relay->paused != paused)
        stack_pause_window(relay->socket, paused);
    relay->paused = paused;
}

/* Each try makes the socket seem writable, so what was refused is not tried again by itself. */
static void push_to_kernel(struct relay *relay)
{
    set_paused(relay, true);
    if (relay->backlog <= relay->backlog_refused)
        return;
    set_unsent_max(relay->fd, INT_MAX);
    if (!relay_send_backlog(relay) && enlarge_send_buffer(relay->fd, relay->backlog))
        relay_send_backlog(relay);
    relay_limit_unsent(relay);
    relay->backlog_refused = relay->backlog;
}

void relay_stalled(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, stall_timer);
    if (relay->host_writable || relay->host_error || relay->released || relay->fd < 0)
        return;
    set_paused(relay, true);
    window_restart(&relay->relays->windows, &relay->window);
    relay->backlog_refused = 0;
    push_to_kernel(relay);
    relay_wake(relay);
}

bool relays_are_over_budget(const struct relays *relays)
{
    const struct tcp_budget *budget = &relays->gateway->tcp_budget;
    return budget->for_hosts > tcp_budget_extended(budget, budget->size);
}

bool relays_are_near_budget(const struct relays *relays)
{
    const struct tcp_budget *budget = &relays->gateway->tcp_budget;
    return budget->for_hosts > budget->size / 4 * 3;
}

void relay_host_is_full(struct relay *relay)
{
    struct relays *relays = relay->relays;
    if (relay->released)
        return;
    window_use(&relays->windows, &relay->window, 0, relay->backlog, relays->gateway->runtime.now);
    if (relay->backlog > relay->backlog_refused && !timer_is_armed(&relay->stall_timer))
        gateway_arm(relays->gateway, &relay->stall_timer, STALL_TIME);
    if (relays_are_near_budget(relays))
        push_to_kernel(relay);
    if (relay->backlog && relays_are_over_budget(relays)) {
        stack_drop_unacknowledged(relay->socket);
        relay_count_backlog(relay);
        relay->backlog_refused = relay->backlog;
    }
}

void relay_host_has_room(struct relay *relay)
{
    gateway_disarm(relay->relays->gateway, &relay->stall_timer);
    relay->backlog_refused = 0;
    if (!relay->backlog)
        set_paused(relay, false);
}

void relay_release_window(struct relay *relay, size_t size)
{
    if (relay->released)
        return;
    relay->released = true;
    relay_count_backlog(relay);
    window_close(&relay->relays->windows, &relay->window);
    sheaf_set_option(relay->socket, SHEAF_RECEIVE_BUFFER, size);
    relay_host_has_room(relay);
}
