#include "gateway/tcp/relay_table.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "api/links.h"
#include "gateway/tcp/relay.h"

#define BACKLOG 65535 /* above RELAYS_MAX, so that an excess SYN is reset and not dropped */

/* A guest that was restarted answers a probe with a reset. One that is paused has 15 minutes. */
#define KEEPALIVE (300 * SECOND)
#define KEEPALIVE_INTERVAL (5 * SECOND)
#define KEEPALIVE_PROBES 180
#define PROBING_TIME (120 * SECOND) /* for a machine to boot */

int relays_new_socket(struct relays *relays, struct sheaf_socket **socket)
{
    const int error = sheaf_socket_new(relays->guest->stack, SHEAF_TCP, socket);
    if (error)
        return error;
    sheaf_set_option(*socket, SHEAF_NO_DELAY, 1);
    sheaf_set_option(*socket, SHEAF_KEEPALIVE, KEEPALIVE);
    sheaf_set_option(*socket, SHEAF_KEEPALIVE_INTERVAL, KEEPALIVE_INTERVAL);
    sheaf_set_option(*socket, SHEAF_KEEPALIVE_PROBES, KEEPALIVE_PROBES);
    stack_set_peer_local(*socket);
    return 0;
}

/* A half-closed connection is probed often anyway. */
static void set_keepalives(struct relays *relays, uint64_t idle_time)
{
    LIST_EACH (node, &relays->all) {
        const struct relay *relay = CONTAINER_OF(node, struct relay, node);
        if (!relay->guest_ended)
            sheaf_set_option(relay->socket, SHEAF_KEEPALIVE, idle_time);
    }
}

static void end_probing(struct timer *timer)
{
    set_keepalives(CONTAINER_OF(timer, struct relays, probing_timer), KEEPALIVE);
}

/* A guest can trigger this at will and it visits every relay, so it is rate-limited. */
void relays_probe_idle(struct relays *relays)
{
    const uint64_t now = sheaf_now();
    if (!relays->count || now < relays->probing_since + SECOND)
        return;
    relays->probing_since = now;
    set_keepalives(relays, KEEPALIVE_INTERVAL);
    guest_arm(relays->guest, &relays->probing_timer, PROBING_TIME);
}

void relays_abandon(struct relays *relays)
{
    LIST_EACH (node, &relays->all) {
        struct relay *relay = CONTAINER_OF(node, struct relay, node);
        if (relay->phase != RELAY_OPEN) {
            relay_close(relay, -ECONNRESET);
        } else if (!relay->guest_error) {
            relay->guest_error = -ECONNRESET;
            relay->guest_missed_bytes |= relay->bytes_held > 0;
            relay_wake(relay);
        }
    }
}

int relays_start(struct guest *guest)
{
    struct relays *made = guest->relays = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct relays){.guest = guest, .gateway = guest->gateway};
    made->handshake.timer.fire = handshake_timed_out;
    made->probing_timer.fire = end_probing;
    made->serve_read_queue.run = relays_serve_read_queue;
    made->read_queue_timer.fire = relays_stop_waiting;
    list_init(&made->read_queue);
    list_init(&made->all);
    list_init(&made->batch);
    buffers_init(&made->buffers, guest);
    windows_init(&made->windows, guest->link);
    int error = relays_new_socket(made, &made->listener);
    if (!error)
        error = sheaf_intercept(made->listener, BACKLOG);
    if (!error)
        sheaf_socket_watch(made->listener, relays_take_connections, made);
    return error;
}

/* False if there is no connection left. */
static bool relays_reset_one(struct relays *relays)
{
    struct relay *relay = LIST_FIRST_OF(&relays->all, struct relay, node);
    if (!relay)
        return false;
    relay_abandon(relay, relay->guest_error ? relay->guest_error : -ECONNABORTED);
    return true;
}

void relays_stop(struct relays *relays)
{
    if (!relays)
        return;
    sheaf_close(relays->listener);
    while (relays_reset_one(relays))
        continue;
}

void relays_free(struct relays *relays)
{
    if (!relays)
        return;
    guest_disarm(relays->guest, &relays->probing_timer);
    guest_disarm(relays->guest, &relays->read_queue_timer);
    deferred_work_cancel(&relays->serve_read_queue);
    buffers_destroy(&relays->buffers);
    free(relays);
}

/* ---- Draining at exit ---- */

/* Visits the relays of all guests, starting with NULL. Returns NULL after the last. */
static struct relay *next_relay(const struct gateway *gateway, const struct relay *relay)
{
    struct list_node *node = relay ? list_next(&relay->relays->all, &relay->node) : NULL;
    for (const struct guest *guest = relay ? relay->relays->guest : NULL;
         !node && (guest = guests_next(gateway, guest));)
        node = list_first(&guest->relays->all);
    return node ? CONTAINER_OF(node, struct relay, node) : NULL;
}

void gateway_drain_closing(struct gateway *gateway, gateway_closing_test *is_closing, void *context)
{
    for (struct relay *relay = NULL; (relay = next_relay(gateway, relay));) {
        struct sheaf_endpoint peer;
        struct sheaf_endpoint guest;
        if (relay->phase == RELAY_CONNECTING_TO_HOST || relay->guest_ended || relay->guest_error ||
            relay->host_error)
            continue;
        sheaf_socket_endpoints(relay->socket, &peer, &guest);
        if (is_closing(context, guest.port, peer.port))
            relay_drain(relay);
    }
}

/* After a reset, only EPIPE means that the stream had ended before. */
static bool has_host_ended(const struct relay *relay)
{
    struct pollfd host = {.fd = relay->fd, .events = POLLRDHUP};
    if (relay->host_error)
        return relay->host_error == -EPIPE;
    return poll(&host, 1, 0) > 0 && !(host.revents & POLLERR);
}

uint64_t gateway_mark_received(struct gateway *gateway, bool only_ended)
{
    for (struct relay *relay = NULL; (relay = next_relay(gateway, relay));) {
        if (relay->phase == RELAY_OPEN && !relay->linger)
            relay->drain_limit = relay->flow.bytes_in + host_socket_queued(relay->fd, SIOCINQ);
        if (only_ended && relay->drain_limit && !has_host_ended(relay))
            relay->drain_limit = 0;
    }
    return gateway_marked_bytes_left(gateway);
}

uint64_t gateway_marked_bytes_left(struct gateway *gateway)
{
    uint64_t left = 0;
    for (const struct relay *relay = NULL; (relay = next_relay(gateway, relay));) {
        struct sheaf_tcp_info info = {.size = sizeof info};
        if (!relay->drain_limit || relay->guest_error || sheaf_tcp_info(relay->socket, &info) < 0)
            continue;
        const uint64_t acknowledged = relay->flow.bytes_in - info.bytes_queued;
        left += relay->drain_limit - MIN(acknowledged, relay->drain_limit);
    }
    return left;
}

uint64_t gateway_reset_connections(struct gateway *gateway)
{
    uint64_t frames = 1;
    bool is_waiting = false;
    flow_log_wait_for_reader(gateway->log);
    for (const struct guest *guest = NULL; (guest = guests_next(gateway, guest));) {
        const struct sheaf_link *link = guest->link;
        while (!stack_link_is_sending(link) && relays_reset_one(guest->relays))
            continue;
        is_waiting |= sheaf_link_is_up(link) && stack_link_is_sending(link);
        frames += stack_link_status(link).sent.frames;
    }
    return is_waiting ? frames : 0;
}
