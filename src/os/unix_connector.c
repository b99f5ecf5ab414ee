/* Accepts callers, or calls again and again with a growing pause. */
#include "os/unix_connector.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"

#define RETRY_FIRST MILLISECOND
#define RETRY_LONGEST (100 * MILLISECOND)

static void become_due(struct unix_connector *unix_connector)
{
    unix_connector->is_due = true;
    if (unix_connector->became_due)
        unix_connector->became_due(unix_connector);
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

static void retry_later(struct unix_connector *unix_connector)
{
    struct runtime *runtime = unix_connector->runtime;
    timer_arm(&runtime->timers, &unix_connector->retry, runtime->now + unix_connector->retry_delay);
    unix_connector->retry_delay = MIN(2 * unix_connector->retry_delay, RETRY_LONGEST);
}

int unix_connector_open(struct unix_connector *unix_connector, struct runtime *runtime,
                        struct poller *poller, const struct unix_connector_settings *settings,
                        struct sheaf_error *error)
{
    *unix_connector = (struct unix_connector){
        .runtime = runtime,
        .poller = poller,
        .type = settings->messages ? SOCK_SEQPACKET : SOCK_STREAM,
        .listener.fd = -1,
        .watch.ready = listener_ready,
        .retry.fire = retry_due,
        .retry_delay = RETRY_FIRST,
        .is_due = settings->calls,
        .became_due = settings->became_due,
    };
    int result = unix_address_init(&unix_connector->address, settings->path, error);
    if (result || settings->calls)
        return result;
    result = unix_listen(&unix_connector->listener, &unix_connector->address, unix_connector->type,
                         error);
    if (result)
        return result;

    /* By edge, or a caller that cannot be accepted would keep the loop awake. */
    result = poller_set(poller, &unix_connector->watch, unix_connector->listener.fd,
                        POLLER_READABLE | POLLER_EDGE);
    if (result)
        return error_set(error, result, "cannot watch %s: %s", settings->path, strerror(-result));
    return 0;
}

void unix_connector_close(struct unix_connector *unix_connector)
{
    if (!unix_connector->runtime)
        return;
    timer_cancel(&unix_connector->runtime->timers, &unix_connector->retry);
    poller_remove(unix_connector->poller, &unix_connector->watch);
    unix_listener_close(&unix_connector->listener, &unix_connector->address);
}

static int answer(struct unix_connector *unix_connector, bool busy)
{
    const int socket = unix_accept(&unix_connector->listener);
    unix_connector->is_due = socket >= 0;
    if (socket >= 0 && busy) {
        close(socket);
        return -EAGAIN;
    }
    if (socket < 0 && socket != -EAGAIN)
        retry_later(unix_connector);
    return socket;
}

int unix_connector_next(struct unix_connector *unix_connector, bool busy)
{
    if (unix_connector->listener.fd >= 0)
        return answer(unix_connector, busy);
    unix_connector->is_due = false;
    const int socket = unix_connect(&unix_connector->address, unix_connector->type);
    if (socket < 0)
        retry_later(unix_connector);
    return socket;
}

void unix_connector_reset_backoff(struct unix_connector *unix_connector)
{
    unix_connector->retry_delay = RETRY_FIRST;
}

void unix_connector_reconnect(struct unix_connector *unix_connector)
{
    if (unix_connector->listener.fd < 0)
        retry_later(unix_connector);
}
