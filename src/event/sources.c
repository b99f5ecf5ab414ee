/*
 * Implements the watches, timers and wake-ups of <sheaf/host.h>. A watch reports on a descriptor of
 * the caller's, a timer is an entry of the loop's wheel, and a wake-up is a watch on an eventfd.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "event/loop.h"
#include "os/internal_fd.h"

#define KNOWN_EVENTS (SHEAF_READABLE | SHEAF_WRITABLE | SHEAF_FAILED | SHEAF_EDGE)

_Static_assert(SHEAF_READABLE == POLLER_READABLE && SHEAF_WRITABLE == POLLER_WRITABLE &&
                   SHEAF_FAILED == POLLER_FAILED && SHEAF_EDGE == POLLER_EDGE,
               "events pass through the poller unchanged");
_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "a signal handler may use only lock-free atomics");

/* Each of the three public types is one of these. */
struct source {
    struct loop_handle handle;
    struct sheaf_loop *loop;
    struct poller_watch polled;
    struct timer timer;
    sheaf_watch_handler *watch_handler;
    sheaf_loop_handler *handler;
    void *context;
    int fd;
    bool owns_fd;
    atomic_int is_pending; /* the eventfd is or will be readable, so a send need not write */
};

static void source_free(struct source *source)
{
    if (!source)
        return;
    poller_remove(source->loop->poller, &source->polled);
    loop_cancel_timer(source->loop, &source->timer);
    if (source->owns_fd)
        close(source->fd);
    list_remove(&source->handle.node);
    free(source);
}

static void free_handle(struct loop_handle *handle)
{
    source_free(CONTAINER_OF(handle, struct source, handle));
}

static void on_timer(struct timer *timer)
{
    const struct source *source = CONTAINER_OF(timer, struct source, timer);
    source->handler(source->context);
}

static void on_ready(struct poller_watch *polled, unsigned events)
{
    struct source *source = CONTAINER_OF(polled, struct source, polled);
    /* A descriptor that is ready now is likely to be so again soon. */
    source->loop->runner->next_descriptor_poll = 0;
    if (source->watch_handler) {
        source->watch_handler(source->fd, events, source->context);
        return;
    }
    (void)eventfd_read(source->fd, &(eventfd_t){0});
    /* After the read, or the write of a later send could be lost. */
    (void)atomic_exchange(&source->is_pending, false);
    if (source->handler)
        source->handler(source->context);
}

static struct source *source_new(struct sheaf_loop *loop, sheaf_loop_handler *handler,
                                 void *context)
{
    struct source *source = malloc(sizeof *source);
    if (!source)
        return NULL;
    *source = (struct source){.handle.free = free_handle,
                              .loop = loop,
                              .polled.ready = on_ready,
                              .timer.fire = on_timer,
                              .handler = handler,
                              .context = context};
    list_append(&loop->handles, &source->handle.node);
    return source;
}

int sheaf_watch_new(struct sheaf_loop *loop, int fd, unsigned events, sheaf_watch_handler *handler,
                    void *context, struct sheaf_watch **watch)
{
    struct source *source = handler ? source_new(loop, NULL, context) : NULL;
    if (!source)
        return handler ? -ENOMEM : -EINVAL;
    source->watch_handler = handler;
    source->fd = fd;
    /* A descriptor that cannot be watched is refused now, even if the watch starts silent. */
    int result = sheaf_watch_set((struct sheaf_watch *)source, events ? events : SHEAF_FAILED);
    if (!result)
        result = sheaf_watch_set((struct sheaf_watch *)source, events);
    if (result < 0)
        source_free(source);
    else
        *watch = (struct sheaf_watch *)source;
    return result;
}

int sheaf_watch_set(struct sheaf_watch *watch, unsigned events)
{
    struct source *source = (struct source *)watch;
    if (events & ~KNOWN_EVENTS)
        return -EINVAL;
    /* What is newly asked for may hold already. */
    if (events & ~source->polled.events)
        source->loop->runner->next_descriptor_poll = 0;
    return poller_set(source->loop->poller, &source->polled, source->fd, events);
}

void sheaf_watch_free(struct sheaf_watch *watch)
{
    source_free((struct source *)watch);
}

int sheaf_timer_new(struct sheaf_loop *loop, sheaf_loop_handler *handler, void *context,
                    struct sheaf_timer **timer)
{
    struct source *source = handler ? source_new(loop, handler, context) : NULL;
    if (!source)
        return handler ? -ENOMEM : -EINVAL;
    *timer = (struct sheaf_timer *)source;
    return 0;
}

void sheaf_timer_set(struct sheaf_timer *timer, uint64_t deadline)
{
    struct source *source = (struct source *)timer;
    loop_arm_timer(source->loop, &source->timer, deadline);
    /* An outer event loop may have called sheaf_loop_prepare() already. */
    if (!source->loop->runner->running)
        poller_wake_by(source->loop->runner->poller, deadline);
}

void sheaf_timer_free(struct sheaf_timer *timer)
{
    source_free((struct source *)timer);
}

int sheaf_wakeup_new(struct sheaf_loop *loop, sheaf_loop_handler *handler, void *context,
                     struct sheaf_wakeup **wakeup)
{
    struct source *source = source_new(loop, handler, context);
    if (!source)
        return -ENOMEM;
    source->fd = internal_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    source->owns_fd = source->fd >= 0;
    const int result =
        source->owns_fd ? sheaf_watch_set((struct sheaf_watch *)source, SHEAF_READABLE) : -errno;
    if (result < 0)
        source_free(source);
    else
        *wakeup = (struct sheaf_wakeup *)source;
    return result;
}

void sheaf_wakeup_send(struct sheaf_wakeup *wakeup)
{
    struct source *source = (struct source *)wakeup;
    const int saved = errno;
    if (!atomic_exchange(&source->is_pending, true))
        (void)eventfd_write(source->fd, 1);
    errno = saved;
}

void sheaf_wakeup_free(struct sheaf_wakeup *wakeup)
{
    source_free((struct source *)wakeup);
}
