/* A watch calls a handler when one of the caller's own descriptors is ready. */
#include <errno.h>
#include <stdlib.h>

#include "event/loop.h"

#define KNOWN_EVENTS (SHEAF_READABLE | SHEAF_WRITABLE | SHEAF_FAILED | SHEAF_EDGE)

_Static_assert(SHEAF_READABLE == POLLER_READABLE, "events pass through the poller unchanged");
_Static_assert(SHEAF_WRITABLE == POLLER_WRITABLE, "events pass through the poller unchanged");
_Static_assert(SHEAF_FAILED == POLLER_FAILED, "events pass through the poller unchanged");
_Static_assert(SHEAF_EDGE == POLLER_EDGE, "events pass through the poller unchanged");

struct sheaf_watch {
    struct poller_watch polled;
    struct loop_handle handle;
    struct sheaf_loop *loop;
    sheaf_watch_handler *handler;
    void *context;
    int fd;
};

static void watch_ready(struct poller_watch *polled, unsigned events)
{
    const struct sheaf_watch *watch = CONTAINER_OF(polled, struct sheaf_watch, polled);
    /* A descriptor that is ready now is likely to be so again soon. */
    watch->loop->next_descriptor_poll = 0;
    watch->handler(watch->fd, events, watch->context);
}

static void free_handle(struct loop_handle *handle)
{
    sheaf_watch_free(CONTAINER_OF(handle, struct sheaf_watch, handle));
}

int sheaf_watch_new(struct sheaf_loop *loop, int fd, unsigned events, sheaf_watch_handler *handler,
                    void *context, struct sheaf_watch **watch)
{
    if (!handler)
        return -EINVAL;
    struct sheaf_watch *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct sheaf_watch){
        .polled.ready = watch_ready,
        .handle.free = free_handle,
        .loop = loop,
        .handler = handler,
        .context = context,
        .fd = fd,
    };
    list_append(&loop->handles, &made->handle.node);
    /* A descriptor that cannot be watched is refused now, even if the watch starts silent. */
    int result = sheaf_watch_set(made, events ? events : SHEAF_FAILED);
    if (!result)
        result = sheaf_watch_set(made, events);
    if (result < 0) {
        sheaf_watch_free(made);
        return result;
    }
    *watch = made;
    return 0;
}

int sheaf_watch_set(struct sheaf_watch *watch, unsigned events)
{
    if (events & ~KNOWN_EVENTS)
        return -EINVAL;
    /* What is newly asked for may hold already. */
    if (events & ~watch->polled.events)
        watch->loop->next_descriptor_poll = 0;
    return poller_set(watch->loop->poller, &watch->polled, watch->fd, events);
}

void sheaf_watch_free(struct sheaf_watch *watch)
{
    if (!watch)
        return;
    sheaf_watch_set(watch, 0);
    list_remove(&watch->handle.node);
    free(watch);
}
