/* What stands behind one of Sheaf's descriptors. */
#include "preload/object.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "event/loop.h"
#include "os/keep.h"
#include "preload/frame/stack.h"
#include "preload/real.h"

static struct list sharers = {{&sharers.ends, &sharers.ends}};

void object_init(struct object *object, const struct object_calls *calls)
{
    *object = (struct object){.calls = calls, .references = 1, .kernel_fd = -1};
    list_init(&object->observers);
}

void object_release(struct object *object)
{
    if (--object->references)
        return;
    struct list_node *node = NULL;
    while ((node = list_pop(&object->observers))) {
        struct observer *observer = CONTAINER_OF(node, struct observer, node);
        observer->gone(observer);
    }
    object_stop_sharing(object);
    object->calls->destroy(object);
}

void object_changed(struct object *object, unsigned events)
{
    events |= (events & POLLIN ? POLLRDNORM : 0U) | (events & POLLOUT ? POLLWRNORM : 0U);
    LIST_EACH (node, &object->observers) {
        struct observer *observer = CONTAINER_OF(node, struct observer, node);
        observer->changed(observer, events);
    }
}

static void on_kernel_event(int fd, unsigned events, void *context)
{
    (void)fd;
    struct object *object = context;
    object->kernel_stirred = true;
    loop_expect_answer(process_loop);
    object_changed(object, events & SHEAF_FAILED ? POLLIN | POLLERR : POLLIN);
}

int object_share_with_kernel(struct object *object, int fd)
{
    if (object->kernel_fd >= 0)
        return 0;
    const int copy = keep_descriptor(REAL(fcntl)(fd, F_DUPFD_CLOEXEC, 0));
    if (copy < 0)
        return -errno;
    const int result = sheaf_watch_new(process_loop, copy, SHEAF_READABLE | SHEAF_EDGE,
                                       on_kernel_event, object, &object->kernel_watch);
    if (result < 0) {
        close(copy);
        return result;
    }
    list_append(&sharers, &object->sharing);
    object->kernel_fd = copy;
    object->kernel_stirred = true;
    return 0;
}

void object_stop_sharing(struct object *object)
{
    if (object->kernel_fd < 0)
        return;
    sheaf_watch_free(object->kernel_watch);
    close(object->kernel_fd);
    list_remove(&object->sharing);
    object->kernel_fd = -1;
    object->kernel_stirred = false;
}

void objects_stop_sharing(void)
{
    LIST_EACH (node, &sharers)
        object_stop_sharing(CONTAINER_OF(node, struct object, sharing));
}

void objects_after_fork(void)
{
    list_init(&sharers);
}

unsigned object_kernel_readiness(struct object *object, bool certain)
{
    if (object->kernel_fd < 0 || !(certain || object->kernel_stirred))
        return 0;
    struct pollfd question = {.fd = object->kernel_fd, .events = POLLIN | POLLRDNORM};
    while (REAL(poll)(&question, 1, 0) < 0 && errno == EINTR)
        continue;
    const unsigned events = (unsigned)question.revents & (POLLIN | POLLRDNORM | POLLERR);
    object->kernel_stirred = events != 0;
    return events;
}
