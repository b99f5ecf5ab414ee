/*
 * Accepts clients from a listening host socket, and backs off while accept() fails. Without the
 * back-off, a client that cannot be accepted would keep the loop awake.
 */
#include "gateway/ports/port_table.h"

#include <errno.h>
#include <string.h>

#define ACCEPTS_PER_ROUND 32
#define RETRY_DELAY (100 * MILLISECOND)

static void back_off(struct acceptor *acceptor)
{
    sheaf_watch_free(acceptor->watch);
    acceptor->watch = NULL;
    loop_arm_timer(acceptor->loop, &acceptor->retry, sheaf_now() + RETRY_DELAY);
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
        back_off(acceptor);
    }
}

static int watch(struct acceptor *acceptor)
{
    return sheaf_watch_new(acceptor->loop, acceptor->fd, SHEAF_READABLE, listener_ready, acceptor,
                           &acceptor->watch);
}

static void retry(struct timer *timer)
{
    struct acceptor *acceptor = CONTAINER_OF(timer, struct acceptor, retry);
    if (watch(acceptor) < 0)
        back_off(acceptor);
}

int acceptor_start(struct acceptor *acceptor, struct gateway *gateway, int listener,
                   int (*accept_one)(struct acceptor *acceptor))
{
    *acceptor = (struct acceptor){.gateway = gateway,
                                  .loop = gateway->loop,
                                  .fd = listener,
                                  .retry.fire = retry,
                                  .accept_one = accept_one};
    return watch(acceptor);
}

void acceptor_move(struct acceptor *acceptor, struct sheaf_loop *loop)
{
    if (!acceptor->loop || acceptor->loop == loop)
        return;
    acceptor_stop(acceptor);
    acceptor->loop = loop;
    retry(&acceptor->retry);
}

void acceptor_stop(struct acceptor *acceptor)
{
    if (!acceptor->loop)
        return;
    loop_cancel_timer(acceptor->loop, &acceptor->retry);
    sheaf_watch_free(acceptor->watch);
    acceptor->watch = NULL;
    acceptor->loop = NULL;
}
