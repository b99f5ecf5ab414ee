/* A backend that is handed its socket, and serves that one connection. */
#include <errno.h>

#include "drivers/netif/unix_transport.h"

struct adopted {
    struct local local;
    struct ring_observer *observer;
    int socket; /* until the first poll, by when somebody listens to the link */
};

static struct adopted *adopted_of(struct local *local)
{
    return CONTAINER_OF(local, struct adopted, local);
}

static bool seek(struct local *local)
{
    struct adopted *adopted = adopted_of(local);
    const int socket = adopted->socket;
    if (socket < 0)
        return false;
    adopted->socket = -1;
    local_begin(local, socket);
    return true;
}

static void parted(struct local *local)
{
    struct ring_observer *observer = adopted_of(local)->observer;
    if (observer)
        observer->ended(observer);
}

static void destroy(struct local *local)
{
    struct adopted *adopted = adopted_of(local);
    if (adopted->socket >= 0)
        ring_refuse(adopted->socket, "the backend could not use the link");
    if (adopted->observer)
        adopted->observer->destroyed(adopted->observer);
    memory_release(&local_runtime(local)->memory, adopted, sizeof *adopted);
}

int ring_link_adopt(struct pool *pool, struct poller *poller, const struct ring_settings *ring,
                    const struct link_settings *settings, int socket, struct link_queue **link,
                    struct failure *failure)
{
    static const struct local_seeker seeker = {seek, parted, destroy};
    struct adopted *adopted = memory_allocate(&pool->runtime->memory, sizeof *adopted);
    if (!adopted)
        return error_set(failure, -ENOMEM, "there is no memory for a ring link");
    struct netif *netif = &adopted->local.netif;
    adopted->socket = -1;
    const int error = local_init(&adopted->local, &seeker, pool, poller, ring, settings, failure);
    if (error) {
        link_destroy(&netif->link);
        return error;
    }
    adopted->socket = socket;
    link_set_down(&netif->device, "waiting for the frontend's rings");
    netif_schedule_events(netif);
    *link = &netif->link;
    return 0;
}

void ring_link_set_observer(struct link_queue *link, struct ring_observer *observer)
{
    CONTAINER_OF(link, struct adopted, local.netif.link)->observer = observer;
}
