#include "gateway/tcp/relay_table.h"

#include <errno.h>
#include <stdlib.h>

#include "api/tcp_proxy.h"
#include "gateway/tcp/relay.h"

#define BACKLOG 65535 /* above RELAYS_MAX, so that an excess SYN is reset and not dropped */
#define IDLE_RELAYS 256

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
    gateway_arm(relays->gateway, &relays->probing_timer, PROBING_TIME);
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
    made->probing_timer.fire = end_probing;
    made->serve_read_queue.run = relays_serve_read_queue;
    made->read_queue_timer.fire = relays_stop_waiting;
    list_init(&made->read_queue);
    list_init(&made->all);
    slab_init(&made->slab, &guest->gateway->memory, sizeof(struct relay), IDLE_RELAYS);
    buffers_init(&made->buffers, guest);
    windows_init(&made->windows, guest->link);
    int error = relays_new_socket(made, &made->listener);
    if (!error)
        error = sheaf_intercept(made->listener, BACKLOG);
    if (!error)
        sheaf_socket_watch(made->listener, relays_take_connections, made);
    return error;
}

bool relays_reset_one(struct relays *relays)
{
    struct list_node *node = list_first(&relays->all);
    if (!node)
        return false;
    struct relay *relay = CONTAINER_OF(node, struct relay, node);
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
    gateway_disarm(relays->gateway, &relays->probing_timer);
    gateway_disarm(relays->gateway, &relays->read_queue_timer);
    deferred_work_cancel(&relays->serve_read_queue);
    buffers_destroy(&relays->buffers);
    slab_destroy(&relays->slab);
    gateway_schedule_trim(relays->gateway);
    free(relays);
}
