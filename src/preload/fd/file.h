/*
 * What stands behind one of Sheaf's descriptors, like the kernel's open file: a socket or an epoll
 * set. Everything here needs the lock. Events are poll()'s bits.
 */
#ifndef PRELOAD_FD_FILE_H
#define PRELOAD_FD_FILE_H

#include <poll.h>

#include "base/list.h"

struct file;

struct file_operations {
    /* All that holds now on Sheaf's side, with POLLRDNORM, POLLWRNORM and POLLRDHUP. No effects. */
    unsigned (*readiness)(struct file *file);
    /* Optional. The last descriptor was closed; calls and requests may still hold references. */
    void (*unnamed)(struct file *file);
    /* The last reference is gone: close and free. It must not sleep, and may run in a handler. */
    void (*destroy)(struct file *file);
};

/* Embed it. */
struct file {
    const struct file_operations *calls;
    unsigned references;
    unsigned descriptors; /* each holds one of the references */
    struct list observers;
    int kernel_fd; /* after file_share_with_kernel(), our own copy of the descriptor; else -1 */
    bool kernel_may_be_ready;
    struct sheaf_watch *kernel_watch;
    struct list_node sharing; /* among those that have a `kernel_fd` */
};

/* Hears of an object's changes. It may remove itself, and no other. */
struct observer {
    struct list_node node;
    void (*changed)(struct observer *observer, unsigned events);
    void (*gone)(struct observer *observer); /* needed unless the observer holds a reference */
};

/* With one reference, the caller's. An object that is only slept on needs no `calls`. */
void file_init(struct file *file, const struct file_operations *calls);

static inline void file_hold(struct file *file)
{
    file->references++;
}

void file_release(struct file *file);

/*
 * Wakes the sleepers, and is an edge for epoll sets that ask for one of `events`. Call it whenever
 * readiness may have grown, and for every arrival of data. With 0 it only wakes sleep_on().
 */
void file_changed(struct file *file, unsigned events);

/*
 * For a socket on the wildcard address, whose kernel socket `fd` receives too. From now on what
 * arrives there is a change of the object and part of its readiness. Returns 0 or -errno.
 */
int file_share_with_kernel(struct file *file, int fd);
void file_stop_sharing(struct file *file);

/* For all objects: at the program's end, and in the child of a fork, which touches none. */
void files_stop_sharing(void);
void files_after_fork(void);

/*
 * POLLIN, POLLRDNORM and POLLERR of `kernel_fd`, or 0 if there is none. It makes a system call only
 * if the loop has seen the descriptor stir, which may be 64 us late, or if `certain`.
 */
unsigned file_kernel_readiness(struct file *file, bool certain);

/* Of both sides. */
static inline unsigned file_readiness(struct file *file)
{
    const unsigned own = file->calls->readiness(file);
    return file->kernel_may_be_ready ? own | file_kernel_readiness(file, false) : own;
}

#endif
