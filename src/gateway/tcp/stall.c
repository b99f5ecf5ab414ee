/* What becomes of the guest's bytes while the host's socket is full. gateway/tcp_budget.h has the
 * reasons. */
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "gateway/tcp/relay.h"

/* A host's socket queues this much beyond what is in flight. More would fall out of the cache. */
#define BULK_UNSENT_MAX (256 * KIB)
#define UNSENT_MAX (32 * KIB)

#define STALL_TIME (100 * MILLISECOND)

/* A deep queue gets an eighth of what is left of eight budgets, up to Linux's own limit. */
#define DEEP_SHARES 8
#define DEEP_SIZE_MAX (4 * MIB)
#define DEEP_REVIEW_INTERVAL SECOND

static void set_unsent_max(int fd, int size)
{
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &size, sizeof size);
}

void relay_limit_unsent(struct relay *relay)
{
    relay->limited = true;
    const int usual = relay->window.is_bulk ? BULK_UNSENT_MAX : UNSENT_MAX;
    set_unsent_max(relay->fd, relay->flow.bytes_out < relay->deep_until ? INT_MAX : usual);
}

/* Each try makes the socket seem writable, so what was refused is not tried again by itself. */
static void push_to_kernel(struct relay *relay)
{
    if (relay->backlog <= relay->backlog_refused)
        return;
    set_unsent_max(relay->fd, INT_MAX);
    if (!relay_send_backlog(relay) && relay_enlarge_send_buffer(relay, relay->backlog))
        relay_send_backlog(relay);
    relay_limit_unsent(relay);
}

/* The stack's output must be held, or the push would open the window before it is paused. */
static void unload(struct relay *relay)
{
    push_to_kernel(relay);
    if (relay->backlog && relays_are_over_budget(relay->relays)) {
        stack_drop_unacknowledged(relay->socket);
        relay_count_backlog(relay);
    }
    if (!relay->paused || relay->backlog != relay->backlog_refused)
        stack_pause_window(relay->socket, true);
    relay->paused = true;
    relay->backlog_refused = relay->backlog;
}

static void deepen_queue(struct relay *relay)
{
    struct gateway *gateway = relay->relays->gateway;
    struct tcp_budget *budget = &gateway->tcp_budget;
    const size_t size = MIN(budget->size - budget->in_kernel / DEEP_SHARES, DEEP_SIZE_MAX);
    if (relay->deep_size || size < BULK_UNSENT_MAX)
        return;
    relay->deep_size = (uint32_t)size;
    relay->deep_until = relay->flow.bytes_out + size;
    budget->in_kernel += size;
    relay_enlarge_send_buffer(relay, size);
    gateway_arm(gateway, &relay->deep_timer, DEEP_REVIEW_INTERVAL);
}

void relay_review_deep_queue(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, deep_timer);
    struct gateway *gateway = relay->relays->gateway;
    int unsent = 0;
    if (relay->fd >= 0 && ioctl(relay->fd, SIOCOUTQNSD, &unsent) == 0 && unsent > (int)UNSENT_MAX) {
        gateway_arm(gateway, timer, DEEP_REVIEW_INTERVAL);
        return;
    }
    gateway->tcp_budget.in_kernel -= relay->deep_size;
    relay->deep_size = 0;
    relay->deep_until = 0;
    if (relay->fd >= 0)
        relay_limit_unsent(relay);
}

void relay_stalled(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, stall_timer);
    struct sheaf_stack *stack = relay->relays->guest->stack;
    if (relay->host_writable || relay->host_error || relay->released || relay->fd < 0)
        return;
    stack_hold_output(stack);
    window_restart(&relay->relays->windows, &relay->window);
    deepen_queue(relay);
    relay->backlog_refused = 0;
    unload(relay);
    relay_limit_unsent(relay);
    stack_release_output(stack);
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
        unload(relay);
}

void relay_host_has_room(struct relay *relay)
{
    gateway_disarm(relay->relays->gateway, &relay->stall_timer);
    relay->backlog_refused = 0;
    if (relay->paused && !relay->backlog) {
        relay->paused = false;
        stack_pause_window(relay->socket, false);
    }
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
