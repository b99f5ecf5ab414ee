/*
 * Accepts clients from a listening host socket, and backs off while accept() fails. Without the
 * back-off, a client that cannot be accepted would keep the loop awake.
 */
#include "gateway/ports/port_table.h"

#include <errno.h>
#include <string.h>

#define ACCEPTS_PER_ROUND 32
#define RETRY_DELAY (100 * MILLISECOND)

static void retry(struct timer *timer)
{
    struct acceptor *acceptor = CONTAINER_OF(timer, struct acceptor, retry);
    if (sheaf_watch_set(acceptor->watch, SHEAF_READABLE) < 0)
        gateway_arm(acceptor->gateway, timer, RETRY_DELAY);
}

static void listener_ready(int fd, unsigned events, void *context)
{
    (void)fd;
    (void)events;
    struct acceptor *acceptor = context;
    int result = 0;
    for (unsigned count = 0; count < ACCEPTS_PER_ROUND && !result; count++)
        result = acceptor->accept_one(acceptor);
    if (result && result != -EAGAIN && result != -ECONNABORTED) {
        gateway_report_once(
            acceptor->gateway,
            "cannot accept a client, which has to wait: %s; check the limits in 'ulimit -a'",
            strerror(-result));
        sheaf_watch_set(acceptor->watch, 0);
        gateway_arm(acceptor->gateway, &acceptor->retry, RETRY_DELAY);
    }
}

int acceptor_start(struct acceptor *acceptor, struct gateway *gateway, int listener,
                   int (*accept_one)(struct acceptor *acceptor))
{
    *acceptor =
        (struct acceptor){.gateway = gateway, .retry.fire = retry, .accept_one = accept_one};
    return sheaf_watch_new(gateway->loop, listener, SHEAF_READABLE, listener_ready, acceptor,
                           &acceptor->watch);
}

void acceptor_stop(struct acceptor *acceptor)
{
    if (!acceptor->watch)
        return;
    gateway_disarm(acceptor->gateway, &acceptor->retry);
    sheaf_watch_free(acceptor->watch);
    acceptor->watch = NULL;
}
