/* A wake-up lets other threads and signal handlers reach the loop's thread, through an eventfd. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "event/loop.h"
#include "os/internal_fd.h"

_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "a signal handler may use only lock-free atomics");

struct sheaf_wakeup {
    struct poller_watch watch;
    struct loop_handle handle;
    struct poller *poller;
    sheaf_loop_handler *handler;
    void *context;
    int fd;
    atomic_int is_pending; /* the eventfd is or will be readable, so a send need not write */
};

static void on_readable(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct sheaf_wakeup *wakeup = CONTAINER_OF(watch, struct sheaf_wakeup, watch);
    eventfd_t count;
    (void)eventfd_read(wakeup->fd, &count);
    /* After the read, or the write of a later send could be lost. */
    (void)atomic_exchange(&wakeup->is_pending, false);
    if (wakeup->handler)
        wakeup->handler(wakeup->context);
}

static void free_handle(struct loop_handle *handle)
{
    sheaf_wakeup_free(CONTAINER_OF(handle, struct sheaf_wakeup, handle));
}

int sheaf_wakeup_new(struct sheaf_loop *loop, sheaf_loop_handler *handler, void *context,
                     struct sheaf_wakeup **wakeup)
{
    struct sheaf_wakeup *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct sheaf_wakeup){
        .watch.ready = on_readable,
        .handle.free = free_handle,
        .poller = loop->poller,
        .handler = handler,
        .context = context,
        .fd = internal_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
    };
    const int result =
        made->fd < 0 ? -errno : poller_set(made->poller, &made->watch, made->fd, POLLER_READABLE);
    if (result < 0) {
        sheaf_wakeup_free(made);
        return result;
    }
    list_append(&loop->handles, &made->handle.node);
    *wakeup = made;
    return 0;
}

void sheaf_wakeup_send(struct sheaf_wakeup *wakeup)
{
    if (atomic_exchange(&wakeup->is_pending, true))
        return;
    const int saved = errno;
    (void)eventfd_write(wakeup->fd, 1);
    errno = saved;
}

void sheaf_wakeup_free(struct sheaf_wakeup *wakeup)
{
    if (!wakeup)
        return;
    poller_remove(wakeup->poller, &wakeup->watch);
    if (wakeup->fd >= 0)
        close(wakeup->fd);
    list_remove(&wakeup->handle.node);
    free(wakeup);
}
