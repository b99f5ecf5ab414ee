#include "gateway/tcp/relay.h"

#include <errno.h>
#include <unistd.h>

#include "api/stack.h"
#include "api/tcp_proxy.h"
#include "gateway/udp/nat.h"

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
    struct relay *made = slab_get(&relays->slab);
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
        .stall_timer.fire = relay_stalled,
        .raised_timer.fire = relay_check_raised_limit,
        .flow = *flow,
    };
    list_append(&relays->all, &made->node);
    relays->count++;
    relays->gateway->tcp_budget.connections++;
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
    relay->phase = RELAY_OPEN;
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
                tcp_budget_near_window(&relay->relays->gateway->tcp_budget));
    stack_defer_keepalives(socket);
    sheaf_socket_watch(socket, guest_changed, relay);
}

static void host_changed(int fd, unsigned events, void *context)
{
    struct relay *relay = context;
    (void)fd;
    if (events & SHEAF_FAILED)
        relay->host_hung_up = true;
    if (events & (SHEAF_READABLE | SHEAF_FAILED))
        relay->host_readable = true;
    if (events & (SHEAF_WRITABLE | SHEAF_FAILED))
        relay->host_writable = true;
    if (relay->phase != RELAY_CONNECTING_TO_GUEST)
        relay_wake(relay);
}

int relay_watch_host(struct relay *relay)
{
    return sheaf_watch_new(relay->relays->gateway->loop, relay->fd,
                           SHEAF_READABLE | SHEAF_WRITABLE | SHEAF_EDGE, host_changed, relay,
                           &relay->watch);
}

void relay_free_if_unused(struct relay *relay)
{
    struct relays *relays = relay->relays;
    if (relay->phase != RELAY_CLOSED || relay->bytes_held)
        return;
    slab_put(&relays->slab, relay);
    gateway_schedule_trim(relays->gateway);
}

void relay_close(struct relay *relay, int error)
{
    struct relays *relays = relay->relays;
    window_close(&relays->windows, &relay->window);
    if (error)
        sheaf_abort(relay->socket);
    else
        sheaf_close(relay->socket);
    sheaf_watch_free(relay->watch);
    if (relay->fd >= 0)
        close(relay->fd);
    flow_end(relays->gateway, &relay->flow, error);
    gateway_disarm(relays->gateway, &relay->timer);
    gateway_disarm(relays->gateway, &relay->probe_timer);
    gateway_disarm(relays->gateway, &relay->stall_timer);
    gateway_disarm(relays->gateway, &relay->raised_timer);
    deferred_work_cancel(&relay->work);
    deferred_work_cancel(&relay->queued_work);
    list_remove(&relay->node);
    relays->count--;
    relays->gateway->tcp_budget.connections--;
    relays->gateway->tcp_budget.for_hosts -= relay->backlog;
    relays->gateway->tcp_budget.in_kernel -= relay->raised_size;
    fair_share_return(&relays->gateway->descriptors, relays->guest->number);
    relay->phase = RELAY_CLOSED;
    relay_free_if_unused(relay);
}
