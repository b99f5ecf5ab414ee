#include "preload/fd/file.h"

#include <fcntl.h>
#include <unistd.h>

#include "preload/fd/table.h"
#include "preload/libc.h"
#include "preload/thread/drive.h"

struct list open_files = {{&open_files.ends, &open_files.ends}};

atomic_uint file_fork_count;

void file_init(struct file *file, const struct file_operations *operations)
{
    *file = (struct file){.operations = operations,
                          .references = 1,
                          .kernel_fd = -1,
                          .returned_fd = -1,
                          .fork_count = file_fork_count,
                          .real_fd = -1};
    list_init(&file->wait_queue);
    list_append(&open_files, &file->node);
}

void file_release(struct file *file)
{
    if (!file || --file->references)
        return;
    for (struct list_node *node; (node = list_pop(&file->wait_queue));)
        wait_entry_at(node)->release(wait_entry_at(node));
    file_unwatch_kernel(file);
    if (file->real_fd >= 0)
        close(file->real_fd);
    list_remove(&file->node);
    file->operations->destroy(file);
}

void file_wake(struct file *file, unsigned events)
{
    events |= (events & POLLIN ? POLLRDNORM : 0U) | (events & POLLOUT ? POLLWRNORM : 0U);
    wait_queue_wake(&file->wait_queue, events);
}

void file_return(struct file *file)
{
    file->is_returned = true;
    LIST_EACH (node, &file->wait_queue) {
        struct wait_entry *entry = wait_entry_at(node);
        if (entry->follow)
            entry->follow(entry);
        else
            entry->wake(entry, POLLERR);
    }
}

void files_forget(void)
{
    for (struct list_node *node; (node = list_pop(&open_files));) {
        file_hold(file_at(node));
        if (!file_at(node)->is_returned)
            file_return(file_at(node));
    }
}

static void on_kernel_event(int fd, unsigned events, void *context)
{
    (void)fd;
    struct file *file = context;
    file->kernel_may_be_ready = true;
    loop_expect_answer(process_loop);
    file_wake(file, events & SHEAF_FAILED ? POLLIN | POLLERR : POLLIN);
}

int file_watch_kernel(struct file *file, int fd)
{
    if (file->kernel_fd >= 0)
        return 0;
    const int result = sheaf_watch_new(process_loop, fd, SHEAF_READABLE | SHEAF_EDGE,
                                       on_kernel_event, file, &file->kernel_watch);
    if (result < 0)
        return result;
    file->kernel_fd = fd;
    file->kernel_may_be_ready = true;
    return 0;
}

void file_watch_kernel_copy(struct file *file, int fd)
{
    const int copy = descriptor_hide(REAL(fcntl)(fd, F_DUPFD_CLOEXEC, 0));
    file->owns_kernel_fd = copy >= 0 && file_watch_kernel(file, copy) == 0;
    if (copy >= 0 && !file->owns_kernel_fd)
        close(copy);
}

void file_unwatch_kernel(struct file *file)
{
    if (file->kernel_fd < 0)
        return;
    if (process_loop)
        sheaf_watch_free(file->kernel_watch);
    if (file->owns_kernel_fd)
        close(file->kernel_fd);
    file->owns_kernel_fd = false;
    file->kernel_fd = -1;
    file->kernel_may_be_ready = false;
}

unsigned file_poll_kernel(struct file *file, bool force)
{
    if (file->kernel_fd < 0 || !(force || file->kernel_may_be_ready))
        return 0;
    struct pollfd polled = {.fd = file->kernel_fd, .events = POLLIN | POLLRDNORM};
    while (REAL(poll)(&polled, 1, 0) < 0 && errno == EINTR)
        continue;
    const unsigned events = (unsigned)polled.revents & (POLLIN | POLLRDNORM | POLLERR);
    file->kernel_may_be_ready = events != 0;
    return events;
}
