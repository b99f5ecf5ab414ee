/*
 * Replaces the epoll calls. A set is the kernel's alone until one of Sheaf's descriptors joins it.
 * From then on it has two halves, and the loop watches the kernel's, so that a wait asks the kernel
 * only when there is something to fetch.
 */
#ifndef PRELOAD_WAIT_EPOLL_H
#define PRELOAD_WAIT_EPOLL_H

#include <stdatomic.h>
#include <sys/epoll.h>

#include "preload/fd/file.h"

/* The kernel's half is the set that the program made, which is the file's `kernel_fd`. */
struct epoll_set {
    struct file file;
    struct list items;
    struct list ready_list; /* the items that may be ready */
    bool kernel_first;      /* the halves alternate, so that neither starves */
    int wake_fd;            /* see epoll.c; else -1 */
    uint64_t wake_deadline;
    atomic_uint *kernel_sleepers; /* how many threads `wake_fd` has yet to wake */
};

/* Call it inside, when `fd` has become ours: if it is in an epoll set, it moves to Sheaf's half. */
void epoll_adopt(int fd);

/* ---- Sheaf's half (epoll_set.c). These need the lock. ---- */

/* Returns NULL without memory. */
struct epoll_set *epoll_set_new(void);

/* Does epoll_ctl() for the file behind `fd`. Returns 0 or -errno. */
int epoll_set_control(struct epoll_set *set, int operation, int fd, struct file *file,
                      const struct epoll_event *event);

/* Returns how many events it wrote. */
int epoll_set_collect(struct epoll_set *set, struct epoll_event *events, int room);

#endif
