#include "drivers/netif/ring_link.h"

#include <errno.h>

#include "drivers/netif/unix_transport.h"

static void became_due(struct unix_connector *connector)
{
    netif_schedule_events(&CONTAINER_OF(connector, struct unix_transport, connector)->netif);
}

/* The first attempt is made at once, so that a wrong path makes the opening fail. */
static int start_frontend(struct unix_transport *end, const char *path, struct sheaf_error *error)
{
    link_set_down(&end->netif.device, "waiting for a backend to listen");
    const int result = unix_transport_connect(end);
    if (!result || result == -EAGAIN)
        return 0;
    if (result == -EPROTOTYPE)
        return error_set(error, result,
                         "%s is another program's socket; give the path of a ring's backend", path);
    return error_set(error, result, "cannot connect to %s: %s%s", path, strerror(-result),
                     result == -EACCES ? "; run as its owner, or have its mode changed with chmod"
                                       : "");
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
    result = unix_connector_open(&end->connector, pool->runtime, poller, &socket, error);
    if (!result && ring->listen)
        link_set_down(&end->netif.device, "waiting for a frontend to connect");
    else if (!result)
        result = start_frontend(end, ring->path, error);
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
