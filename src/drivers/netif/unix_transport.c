/* The local transport: a Unix socket carries keys and descriptors, and doorbells carry events. */
#include "drivers/netif/unix_transport.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "drivers/netif/features.h"
#include "drivers/netif/xenbus.h"
#include "os/doorbell.h"
#include "os/internal_fd.h"

#define KEY_DOORBELL "fd-doorbell"
#define KEY_ERROR "error"
#define KEY_SWITCH "switch"
#define KEY_NOTICES "feature-peer-notices"

#define STEPS_PER_POLL 16 /* messages or callers, so that a flood of them starves nothing */

static struct local *local_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct local, transport);
}

const char *local_explain(struct local *local, const char *what, const char *why)
{
    (void)snprintf(local->reason, sizeof local->reason, "%s: %s", what, why);
    return local->reason;
}

static void socket_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    netif_schedule_events(&CONTAINER_OF(watch, struct local, socket_watch)->netif);
}

/* Ending the sleep was all that it had to do. */
static void doorbell_rang(struct poller_watch *watch, unsigned events)
{
    (void)watch;
    (void)events;
}

static void write_key(struct transport *transport, const char *key, uint32_t value)
{
    message_add_number(&local_of(transport)->keys, key, value);
}

static const char *read_key(struct transport *transport, const char *key)
{
    return message_find(&local_of(transport)->peer_keys, key);
}

static const char *publish(struct transport *transport, enum netif_state state)
{
    struct local *local = local_of(transport);
    if (state == XENBUS_CONNECTED) {
        message_add_descriptor(&local->keys, KEY_DOORBELL, local->doorbell);
        message_add_number(&local->keys, KEY_NOTICES, 1);
        if (local->netif.device.is_switch_port)
            message_add_number(&local->keys, KEY_SWITCH, 1);
        memfd_grants_share(local->space, &local->data, &local->keys);
        memfd_swap_advertise(&local->keys);
    }

    /* If the peer has gone, the socket still holds its reason, and then its end. */
    const int error = message_send(&local->keys, local->socket, state);
    if (state == XENBUS_CONNECTED)
        memfd_grants_close_files(local->space);
    if (!error || error == -EPIPE || error == -ECONNRESET)
        return NULL;
    return local_explain(local, "cannot send to the peer", strerror(-error));
}

static const char *join(struct transport *transport)
{
    struct local *local = local_of(transport);
    const int fd = message_find_descriptor(&local->peer_keys, KEY_DOORBELL);
    if (fd < 0 || !doorbell_is_plausible(fd, local->doorbell))
        return "the peer's doorbell is not an eventfd that rings";
    local->peer_doorbell = internal_fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    const int error = local->peer_doorbell < 0 ? -errno
                                               : poller_set(local->poller, &local->doorbell_watch,
                                                            local->peer_doorbell, DOORBELL_EVENTS);
    if (error)
        return local_explain(local, "cannot watch the peer's doorbell", strerror(-error));
    local->data.used = true;
    local->netif.agreed.accepts_peer_status = key_is_on(transport, KEY_NOTICES);
    local->netif.agreed.peer = key_is_on(transport, KEY_SWITCH) ? LINK_PEER_SWITCH : LINK_PEER_HOST;
    memfd_swap_start(&local->swap, &local->data, local->space, local->socket, &local->peer_keys);
    return memfd_grants_join(local->space, &local->peer_keys);
}

static void notify(struct transport *transport, uint32_t channel)
{
    (void)channel;
    doorbell_ring(local_of(transport)->doorbell);
}

/* A courtesy, which may fail: the end of the socket says the rest. */
static void say_goodbye(int socket, const char *reason)
{
    struct message message = {0};
    if (reason)
        message_add_text(&message, KEY_ERROR, reason);
    (void)message_send(&message, socket, XENBUS_CLOSED);
}

void ring_refuse(int socket, const char *reason)
{
    say_goodbye(socket, reason);
    close(socket);
}

static void close_descriptor(struct local *local, int *fd, struct poller_watch *watch)
{
    if (watch)
        poller_remove(local->poller, watch);
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

int local_refresh_region(struct local *local)
{
    const int error = data_memfd_refresh(&local->data, local->netif.link.pool);
    local->netif.link.region = error ? NULL : local->data.region;
    return error;
}

static void disconnect(struct transport *transport, const char *reason)
{
    struct local *local = local_of(transport);
    memfd_swap_stop(&local->swap);
    say_goodbye(local->socket, reason);
    close_descriptor(local, &local->socket, &local->socket_watch);
    close_descriptor(local, &local->peer_doorbell, &local->doorbell_watch);
    close_descriptor(local, &local->doorbell, NULL);
    local->space = NULL;
    local->heard = false;
    local->keys = (struct message){0};
    if (reason)
        local->seeker->parted(local);
}

static int prepare_connection(struct local *local)
{
    int error = local_refresh_region(local);
    if (!error)
        error = poller_set(local->poller, &local->socket_watch, local->socket, POLLER_READABLE);
    if (error)
        return error;
    local->doorbell = doorbell_new();
    if (local->doorbell < 0)
        return local->doorbell;
    return memfd_grants_new(&local_runtime(local)->memory, &local->data, local->grants,
                            &local->space);
}

void local_begin(struct local *local, int socket)
{
    local->socket = socket;
    const int error = prepare_connection(local);
    if (!error) {
        netif_begin(&local->netif, &local->space->space);
        return;
    }
    const char *reason = local_explain(local, "cannot set up the link", strerror(-error));
    disconnect(&local->transport, reason);
    netif_close(&local->netif, reason);
}

static void take_message(struct local *local)
{
    uint32_t state;
    const char *problem = message_parse(&local->peer_keys, &state);
    if (!problem && local->netif.device.up)
        problem = memfd_swap_take_message(&local->swap, &local->peer_keys);
    if (problem) {
        netif_close(&local->netif, problem);
        return;
    }
    const char *error = message_find(&local->peer_keys, KEY_ERROR);
    if (state == XENBUS_CLOSED && error)
        netif_hang_up(&local->netif,
                      local_explain(local, "the peer closed the link, saying", error));
    else if (state <= XENBUS_CLOSED)
        netif_peer_changed(&local->netif, (enum netif_state)state);
}

/* Returns whether the socket had anything. */
static bool read_message(struct local *local)
{
    struct message *message = &local->peer_keys;
    const ssize_t length =
        unix_receive(local->socket, message->text, sizeof message->text, &message->descriptors);
    if (length == -EAGAIN)
        return false;
    if (length == 0) {
        /* A retry can reach a backend that has said goodbye and is about to stop listening. */
        netif_hang_up(&local->netif,
                      local->heard ? "the peer went away" : local->netif.device.down_reason);
    } else if (length == -EMFILE && local->netif.device.up) {
        memfd_swap_decline(&local->swap);
    } else if (length < 0) {
        netif_close(&local->netif,
                    local_explain(local, "cannot read the peer's message", strerror((int)-length)));
    } else {
        local->heard = true;
        message->length = (size_t)length;
        take_message(local);
        descriptors_close(&message->descriptors);
    }
    return true;
}

static bool step(struct local *local)
{
    return (local->socket >= 0 && read_message(local)) || local->seeker->seek(local);
}

static bool handle_events(struct transport *transport)
{
    struct local *local = local_of(transport);
    for (unsigned steps = 0; steps < STEPS_PER_POLL && !local->netif.hung_up; steps++) {
        const bool was_up = local->netif.device.up;
        if (!step(local))
            return steps > 0;
        if (was_up && !local->netif.device.up) /* the stack acts on that before the next peer */
            break;
    }
    netif_schedule_events(&local->netif);
    return true;
}

static void destroy(struct transport *transport)
{
    struct local *local = local_of(transport);
    data_memfd_close(&local->data);
    local->seeker->destroy(local);
}

int local_init(struct local *local, const struct local_seeker *seeker, struct pool *pool,
               struct poller *poller, const struct ring_settings *ring,
               const struct link_settings *settings, struct failure *failure)
{
    static const struct transport_calls calls = {
        .write_key = write_key,
        .read_key = read_key,
        .publish = publish,
        .join = join,
        .notify = notify,
        .handle_events = handle_events,
        .disconnect = disconnect,
        .destroy = destroy,
    };
    const unsigned extensions =
        (ring->receive_copy ? 0 : NETIF_REVERSE_RING) | (ring->page_slots ? 0 : NETIF_RUN_SLOTS);
    netif_init(&local->netif, pool, &local->transport,
               ring->listen ? &netif_backend : &netif_frontend, settings, extensions);
    local->transport.calls = &calls;
    local->seeker = seeker;
    local->poller = poller;
    grant_table_init(&local->own_grants, GRANT_PAGES_MAX);
    local->grants = ring->grants ? ring->grants : &local->own_grants;
    local->socket = -1;
    local->doorbell = -1;
    local->peer_doorbell = -1;
    local->socket_watch.ready = socket_ready;
    local->doorbell_watch.ready = doorbell_rang;

    const int error = local_refresh_region(local);
    if (error)
        return error_set(failure, error,
                         "cannot make 256 MiB of shared memory for %s: %s; check ulimit -a",
                         ring->path, strerror(-error));
    return 0;
}
