/* Accepts callers, or calls again and again with a growing pause. */
#include "os/rendezvous.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"

#define RETRY_FIRST MILLISECOND
#define RETRY_LONGEST (100 * MILLISECOND)

static void become_due(struct rendezvous *rendezvous)
{
    rendezvous->is_due = true;
    if (rendezvous->became_due)
        rendezvous->became_due(rendezvous);
}

static void listener_ready(struct poller_watch *watch, unsigned events)
{
    (void)events;
    become_due(CONTAINER_OF(watch, struct rendezvous, watch));
}

static void retry_due(struct timer *timer)
{
    become_due(CONTAINER_OF(timer, struct rendezvous, retry));
}

static void retry_later(struct rendezvous *rendezvous)
{
    struct runtime *runtime = rendezvous->runtime;
    timer_arm(&runtime->timers, &rendezvous->retry, runtime->now + rendezvous->retry_delay);
    rendezvous->retry_delay = MIN(2 * rendezvous->retry_delay, RETRY_LONGEST);
}

int rendezvous_open(struct rendezvous *rendezvous, struct runtime *runtime, struct poller *poller,
                    const struct rendezvous_settings *settings, struct sheaf_error *error)
{
    *rendezvous = (struct rendezvous){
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
    int result = unix_address_init(&rendezvous->address, settings->path, error);
    if (result || settings->calls)
        return result;
    result = unix_listen(&rendezvous->listener, &rendezvous->address, rendezvous->type, error);
    if (result)
        return result;

    /* By edge, or a caller that cannot be accepted would keep the loop awake. */
    result = poller_set(poller, &rendezvous->watch, rendezvous->listener.fd,
                        POLLER_READABLE | POLLER_EDGE);
    if (result)
        return error_set(error, result, "cannot watch %s: %s", settings->path, strerror(-result));
    return 0;
}

void rendezvous_close(struct rendezvous *rendezvous)
{
    if (!rendezvous->runtime)
        return;
    timer_cancel(&rendezvous->runtime->timers, &rendezvous->retry);
    poller_end(rendezvous->poller, &rendezvous->watch);
    unix_listener_close(&rendezvous->listener, &rendezvous->address);
}

static int answer(struct rendezvous *rendezvous, bool busy)
{
    const int socket = unix_accept(&rendezvous->listener);
    rendezvous->is_due = socket >= 0;
    if (socket >= 0 && busy) {
        close(socket);
        return -EAGAIN;
    }
    if (socket < 0 && socket != -EAGAIN)
        retry_later(rendezvous);
    return socket;
}

int rendezvous_next(struct rendezvous *rendezvous, bool busy)
{
    if (rendezvous->listener.fd >= 0)
        return answer(rendezvous, busy);
    rendezvous->is_due = false;
    const int socket = unix_connect(&rendezvous->address, rendezvous->type);
    if (socket < 0)
        retry_later(rendezvous);
    return socket;
}

void rendezvous_hurry(struct rendezvous *rendezvous)
{
    rendezvous->retry_delay = RETRY_FIRST;
}

void rendezvous_parted(struct rendezvous *rendezvous)
{
    if (rendezvous->listener.fd < 0)
        retry_later(rendezvous);
}
