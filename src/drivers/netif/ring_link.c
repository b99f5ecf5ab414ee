/*
 * The transport between two processes of one machine. A Unix socket carries the xenbus keys and the
 * descriptors of the shared memory, and an eventfd in each direction, the doorbell, wakes the peer.
 * An end either meets one peer after another through its connector, or is given one socket, as
 * each port of a listening ring is (config/ring_listener.h).
 */
#include "drivers/netif/ring_link.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "drivers/netif/memfd_grants.h"
#include "drivers/netif/xenbus.h"
#include "os/doorbell.h"
#include "os/internal_fd.h"
#include "os/unix_connector.h"

#define KEY_DOORBELL "fd-doorbell"
#define KEY_SWITCH "switch"
#define KEY_SERVES_MANY "many-frontends"
#define KEY_PEER_STATUS "feature-peer-notices"

#define STEPS_PER_POLL 16 /* messages or connections, so that a flood starves nothing */

struct unix_transport {
    struct netif netif;
    struct transport transport;
    struct poller *poller;
    struct grant_table *grants;
    struct grant_table own_grants;
    struct data_memfd data;
    char reason[LINK_REASON_SIZE];

    struct unix_connector connector; /* zeroed for an adopted socket */
    int adopted_socket; /* waits for the first poll, by when a stack has attached the link */
    struct ring_observer *observer;

    /* The current connection. Its descriptors are negative while there is none. */
    struct memfd_grants *space;
    int socket;
    int doorbell;
    int peer_doorbell;
    bool got_message;
    bool got_error;
    bool peer_left;       /* without giving an error */
    bool previous_failed; /* in its handshake */
    struct poller_watch socket_watch;
    struct poller_watch doorbell_watch;
    struct message keys;
    struct message peer_keys;
};

static struct unix_transport *end_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct unix_transport, transport);
}

/* Joins two texts into one, which lasts until the next call. */
static const char *explain(struct unix_transport *end, const char *what, const char *why)
{
    (void)snprintf(end->reason, sizeof end->reason, "%s: %s", what, why);
    return end->reason;
}

static void socket_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    netif_schedule_events(&CONTAINER_OF(watch, struct unix_transport, socket_watch)->netif);
}

static void doorbell_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    link_wake(&CONTAINER_OF(watch, struct unix_transport, doorbell_watch)->netif.link);
}

static void write_key(struct transport *transport, const char *key, uint32_t value)
{
    message_add_number(&end_of(transport)->keys, key, value);
}

static const char *read_key(struct transport *transport, const char *key)
{
    return message_find(&end_of(transport)->peer_keys, key);
}

static const char *publish(struct transport *transport, enum netif_state state)
{
    struct unix_transport *end = end_of(transport);
    if (state == XENBUS_CONNECTED) {
        message_add_descriptor(&end->keys, KEY_DOORBELL, end->doorbell);
        message_add_number(&end->keys, KEY_PEER_STATUS, 1);
        if (end->netif.device.is_switch_port)
            message_add_number(&end->keys, KEY_SWITCH, 1);
        if (end->observer)
            message_add_number(&end->keys, KEY_SERVES_MANY, 1);
        memfd_grants_share(end->space, &end->keys);
        message_add_number(&end->keys, KEY_MEMFD_SWAP, 1);
    }

    /* If the peer has gone, its reason and the end of file can still be read from the socket. */
    const int error = message_send(&end->keys, end->socket, state);
    if (state == XENBUS_CONNECTED)
        memfd_grants_close_files(end->space);
    if (!error || error == -EPIPE || error == -ECONNRESET)
        return NULL;
    return explain(end, "cannot send to the peer", strerror(-error));
}

static const char *join(struct transport *transport)
{
    struct unix_transport *end = end_of(transport);
    const int fd = message_find_descriptor(&end->peer_keys, KEY_DOORBELL);
    if (fd < 0 || !doorbell_is_plausible(fd, end->doorbell))
        return "the peer's doorbell is not a usable eventfd";
    end->peer_doorbell = internal_fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    const int error = end->peer_doorbell < 0 ? -errno
                                             : poller_set(end->poller, &end->doorbell_watch,
                                                          end->peer_doorbell, DOORBELL_EVENTS);
    if (error)
        return explain(end, "cannot watch the peer's doorbell", strerror(-error));
    end->data.used = true;
    end->netif.agreed.accepts_peer_status = key_is_on(transport, KEY_PEER_STATUS);
    end->netif.agreed.peer_serves_many = key_is_on(transport, KEY_SERVES_MANY);
    end->netif.agreed.peer = key_is_on(transport, KEY_SWITCH) ? LINK_PEER_SWITCH : LINK_PEER_HOST;
    memfd_swap_start(end->space, end->socket, &end->peer_keys);
    return memfd_grants_join(end->space, &end->peer_keys);
}

static void notify(struct transport *transport, uint32_t channel)
{
    (void)channel;
    doorbell_ring(end_of(transport)->doorbell);
}

void ring_refuse(int socket, const char *reason)
{
    message_send_closed(socket, reason);
    close(socket);
}

/* Gives the link a region that no peer has seen. */
static int refresh_region(struct unix_transport *end)
{
    const int error = data_memfd_refresh(&end->data, end->netif.link.pool);
    end->netif.link.region = error ? NULL : end->data.region;
    return error;
}

/*
 * A frontend's connections fail, and do not wait, if its handshake does. Only the second failure in
 * a row counts, because a backend also drops a frontend that was slow, which then succeeds at once.
 */
static void judge_ending(struct unix_transport *end)
{
    struct link_device *device = &end->netif.device;
    const bool failed = !device->up && !end->peer_left;
    device->is_refused = device->up ? end->got_error : failed && end->previous_failed;
    end->previous_failed = failed;
    if (device->is_refused && !device->up)
        device->caps.peer = LINK_PEER_HOST;
}

static void disconnect(struct transport *transport, const char *reason)
{
    struct unix_transport *end = end_of(transport);
    if (end->space)
        memfd_swap_stop(end->space);
    message_send_closed(end->socket, reason);
    poller_remove(end->poller, &end->socket_watch);
    descriptor_close(&end->socket);
    poller_remove(end->poller, &end->doorbell_watch);
    descriptor_close(&end->peer_doorbell);
    descriptor_close(&end->doorbell);
    end->space = NULL;
    if (end->netif.role == NETIF_FRONTEND)
        judge_ending(end);
    end->got_message = end->got_error = end->peer_left = false;
    end->keys = (struct message){0};
    if (reason && end->observer)
        end->observer->ended(end->observer);
    if (!reason || !end->connector.poller) {
        data_memfd_close(&end->data);
        end->netif.link.region = NULL;
        return;
    }

    /* If this fails, the next connection tries again before it shares anything. */
    (void)refresh_region(end);
    if (end->netif.device.up)
        unix_connector_reset_backoff(&end->connector);
    unix_connector_reconnect(&end->connector);
}

static int prepare_connection(struct unix_transport *end)
{
    int error = refresh_region(end);
    if (!error)
        error = poller_set(end->poller, &end->socket_watch, end->socket, POLLER_READABLE);
    if (error)
        return error;
    end->doorbell = doorbell_new();
    if (end->doorbell < 0)
        return end->doorbell;
    return memfd_grants_new(&end->netif.link.pool->runtime->memory, &end->data, end->grants,
                            &end->space);
}

/* Takes the socket. */
static void begin_connection(struct unix_transport *end, int socket)
{
    end->socket = socket;
    const int error = prepare_connection(end);
    if (!error) {
        netif_begin(&end->netif, &end->space->space);
        return;
    }
    const char *reason = explain(end, "cannot set up the link", strerror(-error));
    disconnect(&end->transport, reason);
    netif_close(&end->netif, reason);
}

static void take_message(struct unix_transport *end)
{
    uint32_t state;
    const char *problem = message_parse(&end->peer_keys, &state);
    if (!problem && end->netif.device.up)
        problem = memfd_swap_take_message(end->space, &end->peer_keys);
    if (problem) {
        netif_close(&end->netif, problem);
        return;
    }
    const char *error = message_find(&end->peer_keys, KEY_ERROR);
    end->got_error = state == XENBUS_CLOSED && error;
    end->peer_left = !end->got_error && (state == XENBUS_CLOSED || state == XENBUS_CLOSING);
    if (end->got_error)
        netif_hang_up(&end->netif, explain(end, "the peer closed the link, saying", error));
    else if (state <= XENBUS_CLOSED)
        netif_peer_changed(&end->netif, (enum netif_state)state);
}

/* Returns whether the socket had anything. */
static bool read_message(struct unix_transport *end)
{
    struct message *message = &end->peer_keys;
    const ssize_t length =
        unix_receive(end->socket, message->text, sizeof message->text, &message->descriptors);
    if (length == -EAGAIN)
        return false;
    if (length == 0) {
        end->peer_left = true;
        /* A retry can reach a backend that has just closed and is about to stop listening. */
        netif_hang_up(&end->netif,
                      end->got_message ? "the peer went away" : end->netif.device.down_reason);
    } else if (length == -EMFILE && end->netif.device.up) {
        memfd_swap_decline(end->space);
    } else if (length < 0) {
        netif_close(&end->netif,
                    explain(end, "cannot read the peer's message", strerror((int)-length)));
    } else {
        end->got_message = true;
        message->length = (size_t)length;
        take_message(end);
        descriptors_close(&message->descriptors);
    }
    return true;
}

/* Tries the connector once. Returns 0 if there was a peer, and -EAGAIN if there is none yet. */
static int try_connector(struct unix_transport *end)
{
    const int socket = unix_connector_next(&end->connector, false);
    if (socket < 0)
        return socket;
    /* A frontend that has stalled in its handshake gives way. It reconnects when it wakes up. */
    if (!end->netif.device.up && end->netif.link.peer_paused)
        netif_close(&end->netif,
                    "the frontend was silent in its handshake, and another one connected");
    if (end->socket < 0)
        begin_connection(end, socket);
    else
        ring_refuse(socket, "the backend is busy with another frontend");
    return 0;
}

/* Returns whether there was a peer. */
static bool find_peer(struct unix_transport *end)
{
    const int adopted = end->adopted_socket;
    if (adopted >= 0) {
        end->adopted_socket = -1;
        begin_connection(end, adopted);
        return true;
    }
    if (!end->connector.is_due)
        return false;
    const int error = try_connector(end);
    const bool is_frontend = end->netif.role == NETIF_FRONTEND;
    const char *what = is_frontend ? "cannot reach the backend" : "cannot accept a frontend";
    if (error && error != -EAGAIN && end->socket < 0)
        netif_close(&end->netif, explain(end, what, strerror(-error)));
    return !error;
}

static bool handle_events(struct transport *transport)
{
    struct unix_transport *end = end_of(transport);
    for (unsigned steps = 0; steps < STEPS_PER_POLL && !end->netif.hung_up; steps++) {
        const bool was_up = end->netif.device.up;
        if (!(end->socket >= 0 && read_message(end)) && !find_peer(end))
            return steps > 0;
        if (was_up && !end->netif.device.up) /* let the stack act on that first */
            break;
    }
    netif_schedule_events(&end->netif);
    return true;
}

static void destroy(struct transport *transport)
{
    struct unix_transport *end = end_of(transport);
    data_memfd_close(&end->data);
    unix_connector_close(&end->connector);
    if (end->adopted_socket >= 0)
        ring_refuse(end->adopted_socket, "the backend could not use the link");
    if (end->observer)
        end->observer->destroyed(end->observer);
    memory_release(&end->netif.link.pool->runtime->memory, end, sizeof *end);
}

int ring_explain_no_memory(struct sheaf_error *error, int result, const char *path)
{
    return error_set(error, result,
                     "cannot make 256 MiB of shared memory for %s: %s; check ulimit -a", path,
                     strerror(-result));
}

/* Makes a link that is down and has no peer. It ends with link_destroy(). */
static int unix_transport_new(struct pool *pool, struct poller *poller,
                              const struct ring_settings *ring,
                              const struct link_settings *settings, struct unix_transport **made,
                              struct sheaf_error *error)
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
    struct unix_transport *end = memory_allocate(&pool->runtime->memory, sizeof *end);
    if (!end) {
        error_set(error, -ENOMEM, "there is no memory for a ring link; raise the memory limit");
        return -ENOMEM;
    }
    const unsigned extensions = (ring->receive_copy ? 0 : NETIF_REVERSE_RING) |
                                (ring->page_slots ? 0 : NETIF_RUN_SLOTS | NETIF_BIG_TCP);
    netif_init(&end->netif, pool, &end->transport, ring->listen ? NETIF_BACKEND : NETIF_FRONTEND,
               settings, extensions);
    end->transport.calls = &calls;
    end->poller = poller;
    grant_table_init(&end->own_grants, GRANT_PAGES_MAX);
    end->grants = ring->grants ? ring->grants : &end->own_grants;
    end->adopted_socket = end->socket = end->doorbell = end->peer_doorbell = -1;
    end->socket_watch.ready = socket_ready;
    end->doorbell_watch.ready = doorbell_ready;
    if (ring->data) {
        end->data = *ring->data;
        *ring->data = (struct data_memfd){0};
    }

    const int result = refresh_region(end);
    if (result) {
        link_destroy(&end->netif.link);
        ring_explain_no_memory(error, result, ring->path);
        return result;
    }
    *made = end;
    return 0;
}

static void became_due(struct unix_connector *connector)
{
    netif_schedule_events(&CONTAINER_OF(connector, struct unix_transport, connector)->netif);
}

int ring_link_open(struct pool *pool, struct poller *poller, const struct ring_settings *ring,
                   const struct link_settings *settings, struct link_queue **link,
                   struct sheaf_error *error)
{
    const struct unix_connector_settings socket = {
        .path = ring->path, .connects = !ring->listen, .seqpacket = true, .became_due = became_due};
    struct unix_transport *end;
    int result = unix_transport_new(pool, poller, ring, settings, &end, error);
    if (result)
        return result;
    result = unix_connector_open(&end->connector, &pool->runtime->timers, &pool->runtime->now,
                                 poller, &socket, error);
    link_set_down(&end->netif.device, ring->listen ? "waiting for a frontend to connect"
                                                   : "waiting for a backend to listen");
    /* The first attempt is made at once, so that a wrong path makes the opening fail. */
    const int refusal = result || ring->listen ? 0 : try_connector(end);
    if (refusal == -EPROTOTYPE)
        result = error_set(error, refusal,
                           "%s is another program's socket; give the path of a ring's backend",
                           ring->path);
    else if (refusal && refusal != -EAGAIN)
        result = error_set(
            error, refusal, "cannot connect to %s: %s%s", ring->path, strerror(-refusal),
            refusal == -EACCES ? "; run as its owner, or have its mode changed with chmod" : "");
    if (result)
        link_destroy(&end->netif.link);
    else
        *link = &end->netif.link;
    return result;
}

int ring_link_adopt(struct pool *pool, struct poller *poller, const struct ring_settings *ring,
                    const struct link_settings *settings, int socket, struct link_queue **link,
                    struct sheaf_error *error)
{
    struct unix_transport *end;
    const int result = unix_transport_new(pool, poller, ring, settings, &end, error);
    if (result)
        return result;
    end->adopted_socket = socket;
    link_set_down(&end->netif.device, "waiting for the frontend's rings");
    netif_schedule_events(&end->netif);
    *link = &end->netif.link;
    return 0;
}

void ring_link_set_observer(struct link_queue *link, struct ring_observer *observer)
{
    CONTAINER_OF(link, struct unix_transport, netif.link)->observer = observer;
}

void ring_link_disconnect(struct link_queue *link, const char *reason)
{
    struct netif *netif = CONTAINER_OF(link, struct netif, link);
    if (!netif->connection.space || netif->hung_up)
        return;
    (void)snprintf(netif->hang_up_reason, sizeof netif->hang_up_reason, "%s", reason);
    connection_fail(&netif->connection, netif->hang_up_reason);
    link->stop_polling = true;
    link_wake(link);
}

int ring_link_make_private(struct link_queue *link, void *pages, size_t size)
{
    struct unix_transport *end = CONTAINER_OF(link, struct unix_transport, netif.link);
    if (end->space)
        end->space->space.has_private_buffers = true;
    return data_memfd_make_private(&end->data, pages, size);
}
