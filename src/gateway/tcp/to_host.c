/* Moves bytes from a guest to the host's socket. The kernel copies straight out of the frames. */
#include <errno.h>

#include "api/links.h"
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

void relay_count_backlog(struct relay *relay)
{
    struct tcp_budget *budget = &relay->relays->gateway->tcp_budget;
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
    relay->relays->gateway->tcp_budget.for_hosts -= counted;
    relay->flow.bytes_out += (size_t)sent;
    return (size_t)sent;
}

bool relay_send_backlog(struct relay *relay)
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

static void pass_bytes(struct relay *relay, const struct sheaf_span *spans, size_t count)
{
    if (!relay->has_unsent_limit && relay->flow.bytes_out + relay->backlog > MESSAGE_LENGTH_MAX)
        relay_limit_unsent(relay);
    const size_t sent = send_spans(relay, spans, count);
    if (!sent)
        return;
    const bool was_bulk = relay->window.is_bulk;
    if (!list_is_linked(&relay->window.node))
        relay_note_message(relay, sent);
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

void relay_guest_has_data(struct relay *relay)
{
    const size_t batch = batch_size(relay->relays->guest->link);
    relay->guest_readable = true;
    relay_count_backlog(relay);
    if (relay->backlog && ((relay->host_writable && relay->backlog >= batch) || is_urgent(relay)))
        relay_to_host(relay);
}
