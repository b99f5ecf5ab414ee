/* What stands behind one of Sheaf's descriptors. */
#include "preload/fd/file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "event/loop.h"
#include "os/internal_fd.h"
#include "preload/frame/stack.h"
#include "preload/libc.h"

static struct list sharers = {{&sharers.ends, &sharers.ends}};

void file_init(struct file *file, const struct file_operations *calls)
{
    *file = (struct file){.calls = calls, .references = 1, .kernel_fd = -1};
    list_init(&file->observers);
}

void file_release(struct file *file)
{
    if (--file->references)
        return;
    struct list_node *node = NULL;
    while ((node = list_pop(&file->observers))) {
        struct observer *observer = CONTAINER_OF(node, struct observer, node);
        observer->gone(observer);
    }
    file_stop_sharing(file);
    file->calls->destroy(file);
}

void file_changed(struct file *file, unsigned events)
{
    events |= (events & POLLIN ? POLLRDNORM : 0U) | (events & POLLOUT ? POLLWRNORM : 0U);
    LIST_EACH (node, &file->observers) {
        struct observer *observer = CONTAINER_OF(node, struct observer, node);
        observer->changed(observer, events);
    }
}

static void on_kernel_event(int fd, unsigned events, void *context)
{
    (void)fd;
    struct file *file = context;
    file->kernel_may_be_ready = true;
    loop_expect_answer(process_loop);
    file_changed(file, events & SHEAF_FAILED ? POLLIN | POLLERR : POLLIN);
}

int file_share_with_kernel(struct file *file, int fd)
{
    if (file->kernel_fd >= 0)
        return 0;
    const int copy = internal_fd(REAL(fcntl)(fd, F_DUPFD_CLOEXEC, 0));
    if (copy < 0)
        return -errno;
    const int result = sheaf_watch_new(process_loop, copy, SHEAF_READABLE | SHEAF_EDGE,
                                       on_kernel_event, file, &file->kernel_watch);
    if (result < 0) {
        close(copy);
        return result;
    }
    list_append(&sharers, &file->sharing);
    file->kernel_fd = copy;
    file->kernel_may_be_ready = true;
    return 0;
}

void file_stop_sharing(struct file *file)
{
    if (file->kernel_fd < 0)
        return;
    sheaf_watch_free(file->kernel_watch);
    close(file->kernel_fd);
    list_remove(&file->sharing);
    file->kernel_fd = -1;
    file->kernel_may_be_ready = false;
}

void files_stop_sharing(void)
{
    LIST_EACH (node, &sharers)
        file_stop_sharing(CONTAINER_OF(node, struct file, sharing));
}

void files_after_fork(void)
{
    list_init(&sharers);
}

unsigned file_kernel_readiness(struct file *file, bool certain)
{
    if (file->kernel_fd < 0 || !(certain || file->kernel_may_be_ready))
        return 0;
    struct pollfd question = {.fd = file->kernel_fd, .events = POLLIN | POLLRDNORM};
    while (REAL(poll)(&question, 1, 0) < 0 && errno == EINTR)
        continue;
    const unsigned events = (unsigned)question.revents & (POLLIN | POLLRDNORM | POLLERR);
    file->kernel_may_be_ready = events != 0;
    return events;
}
