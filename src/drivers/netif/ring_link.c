/* A ring link that finds its peers at a socket's path, one after another. */
#include "drivers/netif/ring_link.h"

#include <errno.h>

#include "drivers/netif/unix_transport.h"
#include "drivers/netif/xenbus.h"
#include "os/unix_connector.h"

struct resident {
    struct local local;
    struct unix_connector unix_connector;
};

static struct resident *resident_of(struct local *local)
{
    return CONTAINER_OF(local, struct resident, local);
}

static void became_due(struct unix_connector *unix_connector)
{
    netif_schedule_events(
        &CONTAINER_OF(unix_connector, struct resident, unix_connector)->local.netif);
}

/* 0 if there was a peer. */
static int meet(struct resident *resident)
{
    const int socket = unix_connector_next(&resident->unix_connector, false);
    if (socket < 0)
        return socket;
    /* A caller that has stalled in its handshake gives way. It calls again when it wakes. */
    if (!resident->local.netif.device.up && resident->local.netif.link.peer_paused)
        netif_close(&resident->local.netif, "the frontend was silent while another called");
    if (resident->local.socket < 0)
        local_begin(&resident->local, socket);
    else
        ring_refuse(socket, "the backend is busy with another frontend");
    return 0;
}

static bool seek(struct local *local)
{
    struct resident *resident = resident_of(local);
    if (!resident->unix_connector.is_due)
        return false;
    const int error = meet(resident);
    const bool is_frontend = local->netif.role == &netif_frontend;
    const char *what = is_frontend ? "cannot reach the backend" : "cannot accept a frontend";
    if (error && error != -EAGAIN && local->socket < 0)
        netif_close(&local->netif, local_explain(local, what, strerror(-error)));
    return !error;
}

static void parted(struct local *local)
{
    struct unix_connector *unix_connector = &resident_of(local)->unix_connector;

    /* If this fails, the next connection tries again before it shows anything. */
    (void)local_refresh_region(local);
    if (local->netif.device.up)
        unix_connector_reset_backoff(unix_connector);
    unix_connector_reconnect(unix_connector);
}

static void destroy(struct local *local)
{
    struct resident *resident = resident_of(local);
    unix_connector_close(&resident->unix_connector);
    memory_release(&local_runtime(local)->memory, resident, sizeof *resident);
}

/* The first call is made at once, so that a wrong path is the opener's error. */
static int start_frontend(struct resident *resident, const char *path, struct failure *failure)
{
    link_set_down(&resident->local.netif.device, "waiting for a backend to listen");
    const int error = meet(resident);
    if (!error || error == -EAGAIN)
        return 0;
    if (error == -EPROTOTYPE)
        return error_set(failure, error,
                         "%s is another program's socket; give the path of a ring's backend", path);
    return error_set(failure, error, "cannot connect to %s: %s%s", path, strerror(-error),
                     error == -EACCES ? "; run as its owner, or have its mode changed" : "");
}

int ring_link_open(struct pool *pool, struct poller *poller, const struct ring_settings *ring,
                   const struct link_settings *settings, struct link_queue **link,
                   struct failure *failure)
{
    static const struct local_seeker seeker = {seek, parted, destroy};
    struct resident *resident = memory_allocate(&pool->runtime->memory, sizeof *resident);
    if (!resident)
        return error_set(failure, -ENOMEM, "there is no memory for a ring link");
    const struct unix_connector_settings place = {
        .path = ring->path, .calls = !ring->listen, .messages = true, .became_due = became_due};

    int error = local_init(&resident->local, &seeker, pool, poller, ring, settings, failure);
    if (!error)
        error =
            unix_connector_open(&resident->unix_connector, pool->runtime, poller, &place, failure);
    if (!error && ring->listen)
        link_set_down(&resident->local.netif.device, "waiting for a frontend to connect");
    else if (!error)
        error = start_frontend(resident, ring->path, failure);
    if (error) {
        link_destroy(&resident->local.netif.link);
        return error;
    }
    *link = &resident->local.netif.link;
    return 0;
}
