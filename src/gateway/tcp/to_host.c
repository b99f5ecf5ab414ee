/* Moves bytes from a guest to the host's socket. The kernel copies straight out of the frames. */
#include <errno.h>
#include <limits.h>
#include <linux/tcp.h>

#include "api/links.h"
#include "api/stack.h"
#include "gateway/tcp/relay.h"

/* A batch is passed on without waiting for the round's end, while it is still in the cache. */
#define BATCH_SIZE_MIN (256 * KIB)
#define BATCH_FRAMES 16
#define URGENT_SIZE_MIN (16 * KIB) /* while the budget is nearly used */

/* A half-closed guest is probed this often, to learn when its kernel has dropped the socket. */
#define HALF_CLOSED_PROBE_INTERVAL (5 * SECOND)

size_t relay_bytes_for_host(const struct relay *relay)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(relay->socket, &info);
    return (size_t)(info.bytes_received - relay->flow.bytes_out);
}

static void relay_count_backlog(struct relay *relay)
{
    struct tcp_budget *budget = &relay->relays->guest->shard->tcp_budget;
    budget->for_hosts -= relay->backlog;
    relay->backlog = relay->window_released ? 0 : (uint32_t)relay_bytes_for_host(relay);
    budget->for_hosts += relay->backlog;
}

/* Returns how much the host took, which the caller is to consume. */
static size_t send_spans(struct relay *relay, const struct sheaf_span *spans, size_t count)
{
    const ptrdiff_t sent = host_socket_send(relay->fd, spans, count);
    if (sent < 0) {
        if (sent != -EAGAIN)
            relay_note_host_error(relay, (int)sent);
        relay->host_writable = false;
        return 0;
    }
    const uint32_t counted = MIN((uint32_t)sent, relay->backlog);
    relay->backlog -= counted;
    relay->relays->guest->shard->tcp_budget.for_hosts -= counted;
    relay->flow.bytes_out += (size_t)sent;
    return (size_t)sent;
}

/* Offers the backlog to a socket that was full. False if the socket had no room for some. */
static bool relay_send_backlog(struct relay *relay)
{
    struct sheaf_span spans[HOST_SPANS_MAX];
    int count;
    while ((count = sheaf_peek(relay->socket, spans, HOST_SPANS_MAX)) > 0) {
        const size_t sent = send_spans(relay, spans, (size_t)count);
        if (!sent)
            return relay->host_error != 0;
        sheaf_consume(relay->socket, sent);
    }
    return true;
}

/* ---- Back-pressure while the host's socket is full. See tcp_flow_control.h. ---- */

/* A host's socket queues this much beyond what is in flight. More would fall out of the cache. */
#define BULK_UNSENT_MAX (256 * KIB)
#define UNSENT_MAX (32 * KIB)

#define STALL_TIME (100 * MILLISECOND)

/* A raised limit is an eighth of what is left of eight budgets, up to Linux's own maximum. */
#define RAISED_SHARES 8
#define RAISED_SIZE_MAX (4 * MIB)
#define RAISED_CHECK_INTERVAL SECOND

#define TRIM_SIZE MIB
#define TRIMS_TO_EMPTY 3 /* the first marks what is idle, and slabs empty into the heap */

static bool relays_are_over_budget(const struct relays *relays)
{
    const struct tcp_budget *budget = &relays->guest->shard->tcp_budget;
    return budget->for_hosts > tcp_budget_extended(budget, budget->size);
}

static bool relays_are_near_budget(const struct relays *relays)
{
    const struct tcp_budget *budget = &relays->guest->shard->tcp_budget;
    return budget->for_hosts > budget->size / 4 * 3;
}

static uint64_t stall_time(const struct relay *relay)
{
    return STALL_TIME + 2 * MICROSECOND * relay->path_rtt;
}

static void set_unsent_max(int fd, int size)
{
    host_socket_set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, size);
}

static void relay_limit_unsent(struct relay *relay)
{
    relay->has_unsent_limit = true;
    const int usual = relay->window.is_bulk ? BULK_UNSENT_MAX : UNSENT_MAX;
    set_unsent_max(relay->fd, relay->flow.bytes_out < relay->raised_until ? INT_MAX : usual);
}

/* Each attempt makes the socket seem writable, so bytes that were refused are not retried alone. */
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
static void flush_backlog(struct relay *relay)
{
    const uint32_t before = relay->backlog;
    push_to_kernel(relay);
    relay->relays->bytes_flushed += before - relay->backlog;
    if (relay->backlog && relays_are_over_budget(relay->relays)) {
        stack_drop_unacknowledged(relay->socket);
        relay_count_backlog(relay);
    }
    if (!relay->window_paused || relay->backlog != relay->backlog_refused)
        stack_pause_window(relay->socket, true);
    relay->window_paused = true;
    relay->backlog_refused = relay->backlog;
}

static void raise_unsent_limit(struct relay *relay)
{
    const struct guest *guest = relay->relays->guest;
    struct tcp_budget *budget = &guest->shard->tcp_budget;
    const size_t used = MIN(budget->in_kernel / RAISED_SHARES, budget->size);
    const size_t size = MIN(budget->size - used, RAISED_SIZE_MAX);
    if (relay->raised_size || size < BULK_UNSENT_MAX)
        return;
    relay->raised_size = (uint32_t)size;
    relay->raised_until = relay->flow.bytes_out + size;
    budget->in_kernel += size;
    relay_enlarge_send_buffer(relay, size);
    guest_arm(guest, &relay->raised_timer, RAISED_CHECK_INTERVAL);
}

void relay_check_raised_limit(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, raised_timer);
    const struct guest *guest = relay->relays->guest;
    if (relay->fd >= 0 && host_socket_queued(relay->fd, SIOCOUTQNSD) > UNSENT_MAX) {
        guest_arm(guest, timer, RAISED_CHECK_INTERVAL);
        return;
    }
    guest->shard->tcp_budget.in_kernel -= relay->raised_size;
    relay->raised_size = 0;
    relay->raised_until = 0;
    if (relay->fd >= 0)
        relay_limit_unsent(relay);
}

/* Each guest has its own caches, so those of many that stall in turn would add up. */
static void trim_caches(struct relays *relays)
{
    if (!gateway_is_shared(relays->gateway) || relays->bytes_flushed < TRIM_SIZE)
        return;
    relays->bytes_flushed = 0;
    for (int i = 0; i < TRIMS_TO_EMPTY; i++)
        memory_trim(stack_memory(relays->guest->stack));
}

/* On a long path a full socket waits for acknowledgements, and will soon want much at once. */
static bool waits_for_path(struct relay *relay)
{
    struct tcp_info info;
    if (relay->path_rtt || !host_socket_tcp_info(relay->fd, &info))
        return false;
    relay->path_rtt = MAX(MIN(info.tcpi_min_rtt, SECOND / MICROSECOND), 1);
    guest_arm(relay->relays->guest, &relay->stall_timer, stall_time(relay) - STALL_TIME);
    return true;
}

void relay_stalled(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, stall_timer);
    struct sheaf_stack *stack = relay->relays->guest->stack;
    if (relay->host_writable || relay->host_error || relay->window_released || relay->fd < 0)
        return;
    if (waits_for_path(relay))
        return;
    stack_hold_output(stack);
    window_restart(&relay->relays->windows, &relay->window);
    raise_unsent_limit(relay);
    relay->backlog_refused = 0;
    flush_backlog(relay);
    relay_limit_unsent(relay);
    stack_release_output(stack);
    trim_caches(relay->relays);
    relay_wake(relay);
}

static void relay_host_is_full(struct relay *relay)
{
    struct relays *relays = relay->relays;
    if (relay->window_released)
        return;
    window_use(&relays->windows, &relay->window, 0, relay->backlog, loop_now(relays->guest->loop));
    if (relay->backlog > relay->backlog_refused && !timer_is_armed(&relay->stall_timer))
        guest_arm(relays->guest, &relay->stall_timer, stall_time(relay));
    if (relays_are_near_budget(relays))
        flush_backlog(relay);
}

static void relay_host_has_room(struct relay *relay)
{
    guest_disarm(relay->relays->guest, &relay->stall_timer);
    relay->backlog_refused = 0;
    if (relay->window_paused && !relay->backlog) {
        relay->window_paused = false;
        stack_pause_window(relay->socket, false);
    }
}

void relay_release_window(struct relay *relay, size_t size)
{
    if (relay->window_released)
        return;
    relay->window_released = true;
    relay_count_backlog(relay);
    window_close(&relay->relays->windows, &relay->window);
    sheaf_set_option(relay->socket, SHEAF_RECEIVE_BUFFER, size);
    relay_host_has_room(relay);
}

/* ---- Passing bytes on ---- */

static void pass_end(struct relay *relay)
{
    relay->guest_ended = true;
    window_close(&relay->relays->windows, &relay->window);
    host_socket_reset_on_close(relay->fd, false);
    /* Otherwise the close that follows sends the FIN. */
    if (relay->host_drained)
        return;
    (void)shutdown(relay->fd, SHUT_WR); /* a failure shows in the next read */
    sheaf_set_option(relay->socket, SHEAF_KEEPALIVE, HALF_CLOSED_PROBE_INTERVAL);
}

static void pass_bytes(struct relay *relay, const struct sheaf_span *spans, size_t count)
{
    if (!relay->has_unsent_limit && relay->flow.bytes_out + relay->backlog > MESSAGE_LENGTH_MAX)
        relay_limit_unsent(relay);
    const size_t sent = send_spans(relay, spans, count);
    if (!sent)
        return;
    const bool was_bulk = relay->window.is_bulk;
    handshake_note_request(relay);
    relay_reset_low_water(relay);
    relay_note_passed(relay, true, sent, list_is_linked(&relay->window.node));
    if (!relay->window_released)
        window_use(&relay->relays->windows, &relay->window, sent, relay->backlog, sheaf_now());
    const uint64_t passed = relay->flow.bytes_out;
    if (relay->window.is_bulk != was_bulk ||
        (passed >= relay->raised_until && passed - sent < relay->raised_until))
        relay_limit_unsent(relay);
    relay_host_has_room(relay);
    sheaf_consume(relay->socket, sent);
}

void relay_to_host(struct relay *relay)
{
    struct sheaf_span spans[HOST_SPANS_MAX];
    list_remove(&relay->batch_node);
    if (relay->window_paused && relay->host_writable && !relay->backlog)
        relay_host_has_room(relay);
    while (relay->guest_readable && !relay->host_error && !relay->guest_ended) {
        const int count = sheaf_peek(relay->socket, spans, HOST_SPANS_MAX);
        if (count < 0) {
            relay->guest_readable = false;
        } else if (count == 0) {
            pass_end(relay);
        } else if (relay->host_writable) {
            pass_bytes(relay, spans, (size_t)count);
        } else {
            relay_host_is_full(relay);
            return;
        }
    }
}

/* Frames in borrowed memory would have to be copied out to wait for a larger batch. */
static size_t batch_size(const struct sheaf_link *link)
{
    const struct link_status status = stack_link_status(link);
    const size_t frames = status.borrows_frames ? 0 : BATCH_FRAMES;
    return MAX(frames * status.mtu, BATCH_SIZE_MIN);
}

/* Near the budget, bytes are offered to the host's socket before they are acknowledged. */
static bool is_urgent(const struct relay *relay)
{
    return relays_are_near_budget(relay->relays) &&
           (relay->backlog >= URGENT_SIZE_MIN || relays_are_over_budget(relay->relays));
}

/* The batch is that of all relays, since they share the cache. */
static void add_to_batch(struct relay *relay, size_t length)
{
    struct relays *relays = relay->relays;
    relays->batch_length = (list_is_empty(&relays->batch) ? 0 : relays->batch_length) + length;
    if (!list_is_linked(&relay->batch_node))
        list_append(&relays->batch, &relay->batch_node);
    if (relays->batch_length < batch_size(relays->guest->link))
        return;
    while (!list_is_empty(&relays->batch))
        relay_to_host(LIST_FIRST_OF(&relays->batch, struct relay, batch_node));
}

void relay_guest_has_data(struct relay *relay)
{
    const uint32_t before = relay->backlog;
    relay->guest_readable = true;
    relay_count_backlog(relay);
    if (relay->host_writable && relay->backlog > before)
        add_to_batch(relay, relay->backlog - before);
    if (relay->backlog && is_urgent(relay))
        relay_to_host(relay);
}
