#include "os/unix_connector.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"

#define RETRY_FIRST MILLISECOND
#define RETRY_LONGEST (100 * MILLISECOND)

static void become_due(struct unix_connector *connector)
{
    connector->is_due = true;
    if (connector->became_due)
        connector->became_due(connector);
}

static void listener_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    become_due(CONTAINER_OF(watch, struct unix_connector, watch));
}

static void retry_due(struct timer *timer)
{
    become_due(CONTAINER_OF(timer, struct unix_connector, retry));
}

static void retry_later(struct unix_connector *connector)
{
    timer_arm(connector->timers, &connector->retry, *connector->now + connector->retry_delay);
    connector->retry_delay = MIN(2 * connector->retry_delay, RETRY_LONGEST);
}

int unix_connector_open(struct unix_connector *connector, struct timer_wheel *timers,
                        const uint64_t *now, struct poller *poller,
                        const struct unix_connector_settings *settings, struct sheaf_error *error)
{
    *connector = (struct unix_connector){
        .timers = timers,
        .now = now,
        .poller = poller,
        .type = settings->seqpacket ? SOCK_SEQPACKET : SOCK_STREAM,
        .listener.fd = -1,
        .watch.ready = listener_ready,
        .retry.fire = retry_due,
        .retry_delay = RETRY_FIRST,
        .is_due = settings->connects,
        .became_due = settings->became_due,
    };
    int result = unix_address_init(&connector->address, settings->path, error);
    if (result || settings->connects)
        return result;
    result = unix_listen(&connector->listener, &connector->address, connector->type, error);
    if (result)
        return result;

    /* Edge-triggered, or a connection that cannot be accepted would keep the loop awake. */
    result = poller_set(poller, &connector->watch, connector->listener.fd,
                        POLLER_READABLE | POLLER_EDGE);
    if (result)
        return error_set(error, result, "cannot watch %s: %s", settings->path, strerror(-result));
    return 0;
}

void unix_connector_close(struct unix_connector *connector)
{
    if (!connector->timers)
        return;
    timer_cancel(connector->timers, &connector->retry);
    poller_remove(connector->poller, &connector->watch);
    unix_listener_close(&connector->listener, &connector->address);
}

int unix_connector_next(struct unix_connector *connector, bool busy)
{
    const bool listens = connector->listener.fd >= 0;
    const int socket = listens ? unix_accept(&connector->listener)
                               : unix_connect(&connector->address, connector->type);
    connector->is_due = listens && socket >= 0;
    if (connector->is_due && busy) {
        close(socket);
        return -EAGAIN;
    }
    if (socket < 0 && (!listens || socket != -EAGAIN))
        retry_later(connector);
    return socket;
}

void unix_connector_reset_backoff(struct unix_connector *connector)
{
    connector->retry_delay = RETRY_FIRST;
}

void unix_connector_reconnect(struct unix_connector *connector)
{
    if (connector->listener.fd < 0)
        retry_later(connector);
}
