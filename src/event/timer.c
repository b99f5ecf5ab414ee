/* The timers of <sheaf/host.h> are allocated entries of the loop's timer wheel. */
#include <errno.h>
#include <stdlib.h>

#include "event/loop.h"

struct sheaf_timer {
    struct timer entry;
    struct loop_handle handle;
    struct sheaf_loop *loop;
    sheaf_loop_handler *handler;
    void *context;
};

static void fire(struct timer *entry)
{
    const struct sheaf_timer *timer = CONTAINER_OF(entry, struct sheaf_timer, entry);
    timer->handler(timer->context);
}

static void free_handle(struct loop_handle *handle)
{
    sheaf_timer_free(CONTAINER_OF(handle, struct sheaf_timer, handle));
}

int sheaf_timer_new(struct sheaf_loop *loop, sheaf_loop_handler *handler, void *context,
                    struct sheaf_timer **timer)
{
    if (!handler)
        return -EINVAL;
    struct sheaf_timer *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct sheaf_timer){
        .entry.fire = fire,
        .handle.free = free_handle,
        .loop = loop,
        .handler = handler,
        .context = context,
    };
    list_append(&loop->handles, &made->handle.node);
    *timer = made;
    return 0;
}

void sheaf_timer_set(struct sheaf_timer *timer, uint64_t deadline)
{
    struct sheaf_loop *loop = timer->loop;
    loop_arm_timer(loop, &timer->entry, deadline);
    /* An outer event loop may have called sheaf_loop_prepare() already. */
    if (!loop->running)
        poller_wake_by(loop->poller, deadline);
}

void sheaf_timer_free(struct sheaf_timer *timer)
{
    if (!timer)
        return;
    loop_cancel_timer(timer->loop, &timer->entry);
    list_remove(&timer->handle.node);
    free(timer);
}
